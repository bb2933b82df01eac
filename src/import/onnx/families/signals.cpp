// Fourier transforms, and windows for them.
#include <numbers>

#include "import/onnx/families/families.h"

namespace wootz::onnx {
namespace {

/// From a last axis that holds a real part, or both parts.
Tensor as_signal(Tensor x) {
  require(x.size(-1) == 1 || x.size(-1) == 2, "the last axis must have size 1 or 2");
  return x.size(-1) == 1 ? x.select(-1, 0) : Tensor::complex(x.select(-1, 0), x.select(-1, 1));
}

Tensor transform(const Call& c, Tensor signal, int64_t axis, const std::optional<Sym>& length,
                 bool is_inverse, bool is_one_sided) {
  const Argument size = length ? Argument{signal.real().number(*length)} : Argument();
  const Text name = is_one_sided ? (is_inverse ? "fft_irfft.default" : "fft_rfft.default")
                                 : (is_inverse ? "fft_ifft.default" : "fft_fft.default");
  const Tensor result = c.aten(name, {{signal}, size, {Tensor(axis)}})[0];
  if (!is_complex(result.dtype())) return result.unsqueeze(-1);
  if (is_one_sided || is_complex(signal.dtype())) return stack({result.real(), result.imag()}, -1);
  // The middle bin of a real signal is real.
  const Tensor bin =
      arange(c.graph(), result.size(axis)).along(static_cast<int>(axis), result.rank());
  return stack({result.real(), where(2 * bin == bin.number(result.size(axis)), 0, result.imag())},
               -1);
}

Tensor dft(const Call& c) {
  const int axis =
      c[0].axis(c.has(2) ? c.constants(2).at(0) : c.integer("axis", c.opset() < 20 ? 1 : -2));
  const std::optional<Sym> length = c.has(1) ? std::optional(c.size(1, {.min = 1})) : std::nullopt;
  return transform(c, as_signal(c[0]), axis, length, c.flag("inverse"), c.flag("onesided"));
}

Tensor stft(const Call& c) {
  const Tensor signal = c[0].rank() == 2 ? c[0] : as_signal(c[0]);
  require(signal.rank() == 2, "expected a batch of signals");
  const int64_t step = c.constants(1).at(0);
  const Sym length = c.has(2)   ? c[2].numel()
                     : c.has(3) ? Sym(c.constants(3).at(0))
                                : signal.size(1);
  check(c.graph(), less(0, min(length, step)) * less_equal(length, signal.size(1)),
        "a frame must fit the signal, and the step be positive");
  const Shape shape{signal.size(0), floor_div(signal.size(1) - length, step) + 1, length};
  const Index at = coordinates(shape);
  const Tensor frames = signal.view(shape, {at[0], at[1] * step + at[2]});
  return transform(c, c.has(2) ? frames * c[2] : frames, 2, std::nullopt, false,
                   c.flag("onesided", true));
}

/// A sum of cosines with these factors.
Tensor window(const Call& c, double mean, double first, double second) {
  const Sym size = c.size(0, {.min = 0});
  check(c.graph(), less_equal(0, size), "the size is negative");
  const Tensor period =
      iota(c.graph(), {}, c.flag("periodic", true) ? size : size - 1).to(DType::Float64);
  const Tensor angle = arange(c.graph(), size).to(DType::Float64) * (2 * std::numbers::pi) / period;
  return (mean - first * apply(ScalarOp::Cos, angle) + second * apply(ScalarOp::Cos, 2 * angle))
      .to(c.dtype("output_datatype", DType::Float32));
}

}  // namespace

void declare_signals(Table& table) {
  table.add_widened("DFT", "axis inverse onesided", dft);
  table.add_widened("STFT", "onesided", stft);
  table.add("HannWindow", "output_datatype periodic",
            [](const Call& c) { return window(c, 0.5, 0.5, 0); });
  table.add("BlackmanWindow", "output_datatype periodic",
            [](const Call& c) { return window(c, 0.42, 0.5, 0.08); });
  table.add("HammingWindow", "alpha beta output_datatype periodic", [](const Call& c) {
    const double mean = c.opset() < 29 ? 25.0 / 46 : 0.54;
    return window(c, c.real("alpha", mean), c.real("beta", 1 - mean), 0);
  });
}

}  // namespace wootz::onnx
