// The torch.fft family, and the short-time transform with its inverse.
#include "tensor/fourier.h"

#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/complex.h"

namespace wootz::ops {
namespace {

using enum Direction;
using MaybeInt = std::optional<int64_t>;
using MaybeBool = std::optional<bool>;
using MaybeText = std::optional<std::string_view>;

/// What a result is divided by, as ATen numbers it.
enum class Scaling : uint8_t { None, RootOfLength, Length };

Scaling scaling_of(int64_t number) {
  require(number >= 0 && number <= 2, "the normalization must be 0, 1 or 2");
  return static_cast<Scaling>(number);
}

Scaling scaling_of(MaybeText norm, Direction direction) {
  if (norm == "ortho") return Scaling::RootOfLength;
  require(!norm || norm == "backward" || norm == "forward",
          "norm must be 'backward', 'forward' or 'ortho'");
  return (norm == "forward") == (direction == Forward) ? Scaling::Length : Scaling::None;
}

Tensor pad_with_zeros(Tensor x, int64_t dim, const Sym& before, const Sym& after) {
  const auto padded = [&](Tensor part) {
    return pad_last(part.move_axis(dim, -1), {before}, {after}, 0).move_axis(-1, dim);
  };
  const Tensor real = padded(x.real());
  return is_complex(x.dtype()) ? Tensor::complex(real, padded(x.imag())) : real;
}

/// Cut off, or extended with zeros.
Tensor fitted(Tensor x, int64_t dim, const Sym& length) {
  return pad_with_zeros(x, dim, 0, max(length - x.size(dim), 0)).slice(dim, 0, length);
}

/// Along `dims`, over which the signal has `lengths`.
Tensor transform(Tensor x, const Ints& dims, const Shape& lengths, Real real, Direction direction,
                 Scaling scaling) {
  require(axes_of(x, dims).size() == dims.size(), "a tensor of rank 0 has no dim to transform");
  require(real == Real::Neither || !dims.empty(), "at least one dim is needed");
  require(real != Real::Input || !is_complex(x.dtype()), "the input must be real");
  support_only(!is_half(x.dtype()), "it does not take half types");
  x = x.to(real == Real::Output ? complex_dtype(floating(x.dtype())) : floating(x.dtype()));
  for (size_t i = 0; i < dims.size(); ++i) {
    check(x.graph(), less(0, lengths[i]), "dim {} must have at least one point", dims[i]);
    const bool is_halved = real == Real::Output && i + 1 == dims.size();
    x = fitted(x, dims[i], is_halved ? half_of(lengths[i]) : lengths[i]);
  }
  MaybeTensor scale;
  if (scaling != Scaling::None) {
    const Tensor points = x.number(element_count(lengths)).to(DType::Float64);
    scale = (scaling == Scaling::Length ? 1 / points : rsqrt(points)).to(part_dtype(x.dtype()));
  }
  for (size_t step = 0; step < dims.size(); ++step) {
    // The last dim is halved first, or made whole last.
    const size_t i = real == Real::Output ? step : dims.size() - 1 - step;
    x = fourier_transform(x, x.axis(dims[i]), lengths[i],
                          i + 1 == dims.size() ? real : Real::Neither, direction,
                          step + 1 == dims.size() ? scale : std::nullopt);
  }
  return real == Real::Output ? x : x.to(complex_dtype(x.dtype()));
}

Shape sizes_along(Tensor x, const Ints& dims) {
  Shape sizes;
  for (const int64_t dim : dims) sizes.push_back(x.size(dim));
  return sizes;
}

Ints last_dims(size_t count) {
  const Axes dims = axis_range(-static_cast<int>(count), 0);
  return {dims.begin(), dims.end()};
}

/// A size of -1 is that of the input.
template <Real Side, Direction Way>
Tensor along_many(Tensor x, const std::optional<Shape>& sizes, const std::optional<Ints>& given,
                  MaybeText norm) {
  const Ints dims = given ? *given : last_dims(sizes ? sizes->size() : x.shape().size());
  require(!sizes || sizes->size() == dims.size(), "there must be a size for each dim");
  Shape lengths = sizes_along(x, dims);
  if (Side == Real::Output && !dims.empty()) lengths.back() = 2 * (lengths.back() - 1);
  for (size_t i = 0; sizes && i < dims.size(); ++i) {
    if ((*sizes)[i] != -1) lengths[i] = (*sizes)[i];
  }
  return transform(x, dims, lengths, Side, Way, scaling_of(norm, Way));
}

template <Real Side, Direction Way>
Tensor along_one(Tensor x, const std::optional<Sym>& size, int64_t dim, MaybeText norm) {
  return along_many<Side, Way>(x, Shape{size.value_or(-1)}, Ints{dim}, norm);
}

template <Real Side, Direction Way>
void declare_transforms(Family& ops, std::string_view name) {
  // An input that need not be real is tried as complex too.
  const std::string_view input = Side == Real::Input ? "t(3, 5, 12)" : "t(3, 5, 12) + 1j * t(12)";
  ops.add(format("fft_{}(Tensor self, SymInt? n=None, int dim=-1, str? norm=None) -> Tensor", name),
          along_one<Side, Way>, format("; {0}, 7, 1, 'ortho'; {0}, 8, -1, 'forward'", input));
  ops.add(format("fft_{}2(Tensor self, SymInt[1]? s=None, int[1] dim=[-2,-1], str? norm=None) -> "
                 "Tensor",
                 name),
          along_many<Side, Way>, format("{}, norm='ortho'", input));
  ops.add(format("fft_{}n(Tensor self, SymInt[1]? s=None, int[1]? dim=None, str? norm=None) -> "
                 "Tensor",
                 name),
          along_many<Side, Way>, format("t(2, 3); {}, [5, -1], [2, 0], 'ortho'", input));
}

Tensor from_real_kernel(Tensor x, const Ints& dims, int64_t scaling, bool onesided) {
  return transform(x, dims, sizes_along(x, dims), onesided ? Real::Input : Real::Neither, Forward,
                   scaling_of(scaling));
}

Tensor to_real_kernel(Tensor x, const Ints& dims, int64_t scaling, const Sym& last_length) {
  Shape lengths = sizes_along(x, dims);
  if (!dims.empty()) lengths.back() = last_length;
  return transform(x, dims, lengths, Real::Output, Backward, scaling_of(scaling));
}

Tensor complex_kernel(Tensor x, const Ints& dims, int64_t scaling, bool forward) {
  return transform(x, dims, sizes_along(x, dims), Real::Neither, forward ? Forward : Backward,
                   scaling_of(scaling));
}

/// Moves the zero frequency to the middle, or back.
template <Direction Way>
Tensor shift(Tensor x, const std::optional<Ints>& dims) {
  Index position = coordinates(x.shape());
  for (const int64_t dim : dims.value_or(last_dims(x.rank()))) {
    const Sym size = x.size(dim);
    if (x.rank() == 0 || size == 0) continue;
    Sym& place = position[x.axis(dim)];
    place = mod(place + floor_div(size, 2) * static_cast<int>(Way), size);
  }
  return x.view(x.shape(), position);
}

template <bool IsHalf>
Tensor frequencies(GraphBuilder& graph, const Sym& length, Tensor spacing,
                   std::optional<DType> dtype) {
  check(graph, less_equal(0, length), "n must not be negative");
  const Sym count = IsHalf ? half_of(length) : length;
  const Sym place = Sym::variable(0, count);
  const Tensor cycles =
      iota(graph, {count}, IsHalf ? place : place - less_equal(length, 2 * place) * length);
  return (cycles.to(DType::Float64) / (cycles.number(length).to(DType::Float64) * spacing))
      .to(dtype.value_or(default_dtype()));
}

/// How a signal is cut into overlapping frames.
struct Framing {
  Framing(Tensor like, int64_t n_fft, MaybeInt hop_length, MaybeInt win_length, MaybeTensor given)
      : size(n_fft), hop(hop_length.value_or(n_fft / 4)), window_size(win_length.value_or(n_fft)) {
    require(hop > 0 && window_size > 0 && window_size <= size,
            "expected 0 < hop_length and 0 < win_length <= n_fft");
    window = given ? *given : full(like.graph(), part_dtype(like.dtype()), {window_size}, 1);
    require(window.rank() == 1, "the window must be a vector");
    check(like.graph(), equal(window.size(0), window_size), "the window must have {} elements",
          window_size);
    const int64_t margin = (size - window_size) / 2;
    window = pad_with_zeros(window.reshape({window_size}), 0, margin, size - window_size - margin);
  }

  /// [..., frames, size] of [..., samples].
  Tensor cut(Tensor signal) const {
    return call(signal.graph(), "aten.unfold.default", {{signal}, {-1}, {size}, {hop}})[0];
  }

  /// The way back, which adds the frames where they overlap. Each hop of samples is the sum of one
  /// hop from each frame that covers it.
  Tensor overlap(Tensor frames) const {
    const Sym count = frames.size(-2);
    const int64_t depth = ceil_div(size, hop).offset();
    const Tensor padded =
        pad_with_zeros(fitted(frames, -1, Sym(depth) * hop), -2, depth - 1, depth - 1);
    const int last = frames.rank() - 1;
    Shape shape(frames.shape().begin(), frames.shape().end() - 2);
    shape.insert(shape.end(), {count + depth - 1, depth, hop});
    Index position = coordinates(shape);
    position[last - 1] = position[last - 1] + depth - 1 - position[last];
    position[last] = position[last] * hop + position[last + 1];
    position.pop_back();
    return padded.view(shape, position)
        .sum({last})
        .flatten(last - 1, -1)
        .slice(-1, 0, (count - 1) * hop + size);
  }

  int64_t size;
  int64_t hop;
  int64_t window_size;
  Tensor window;  // of `size`
};

Tensor stft(Tensor x, int64_t n_fft, MaybeInt hop, MaybeInt win_length, MaybeTensor window,
            bool center, std::string_view pad_mode, bool normalized, MaybeBool onesided,
            MaybeBool return_complex, MaybeBool align_to_window) {
  require(x.rank() == 1 || x.rank() == 2, "the signal must have one axis or two");
  const Framing framing(x, n_fft, hop, win_length, window);
  if (center || align_to_window == true) {
    const int64_t margin = (center ? n_fft : n_fft - framing.window_size) / 2;
    const Arguments padding = {
        {x.unsqueeze(0)}, list_argument({margin, margin}), {std::string(pad_mode)}};
    x = call(x.graph(), "aten.pad.default", padding)[0].select(0, 0);
  }
  const Tensor frames = framing.cut(x) * framing.window;
  const bool is_real = !is_complex(frames.dtype());
  const Tensor spectra =
      transform(frames, {-1}, {n_fft}, onesided.value_or(is_real) ? Real::Input : Real::Neither,
                Forward, normalized ? Scaling::RootOfLength : Scaling::None)
          .transpose(-2, -1);
  return return_complex.value_or(!is_real) ? spectra : as_real(spectra);
}

Tensor istft(Tensor spectra, int64_t n_fft, MaybeInt hop, MaybeInt win_length, MaybeTensor window,
             bool center, bool normalized, MaybeBool onesided, const std::optional<Sym>& length,
             bool return_complex) {
  require(is_complex(spectra.dtype()) && (spectra.rank() == 2 || spectra.rank() == 3),
          "the input must be complex, with two axes or three");
  support_only(!window || window->dtype() != DType::Bool, "the window is of bools");
  GraphBuilder& graph = spectra.graph();
  const Framing framing(spectra, n_fft, hop, win_length, window);
  const bool is_half = onesided.value_or(spectra.size(-2).hint() != n_fft);
  require(!(is_half && return_complex), "a complex signal needs all of its frequencies");
  check(graph, equal(spectra.size(-2), is_half ? half_of(n_fft) : n_fft),
        "the number of frequencies does not fit n_fft");
  check(graph, less(0, spectra.size(-1)), "there must be at least one frame");
  const Tensor frames = transform(spectra.transpose(-2, -1), {-1}, {n_fft},
                                  return_complex ? Real::Neither : Real::Output, Backward,
                                  normalized ? Scaling::RootOfLength : Scaling::Length);
  const Tensor signal = framing.overlap(frames * framing.window);
  const Tensor envelope =
      framing.overlap((framing.window * framing.window).broadcast_to({spectra.size(-1), n_fft}));
  const int64_t margin = center ? n_fft / 2 : 0;
  const Sym wanted = length.value_or(signal.size(-1) - 2 * margin);
  check(graph, less_equal(0, wanted), "the length must not be negative");
  const Sym covered = min(wanted, signal.size(-1) - margin);
  const Tensor weights = envelope.slice(0, margin, covered);
  constexpr double kLeastWeight = 1e-11;
  check_everywhere(~(abs(weights) < kLeastWeight), "the windows leave a sample uncovered");
  return fitted(signal.slice(-1, margin, covered) / weights, -1, wanted);
}

}  // namespace

void declare_fourier(Family& ops) {
  ops.all_with(Complex::AsWritten);
  declare_transforms<Real::Neither, Forward>(ops, "fft");
  declare_transforms<Real::Neither, Backward>(ops, "ifft");
  declare_transforms<Real::Input, Forward>(ops, "rfft");
  declare_transforms<Real::Output, Backward>(ops, "irfft");
  declare_transforms<Real::Output, Forward>(ops, "hfft");
  declare_transforms<Real::Input, Backward>(ops, "ihfft");
  ops.add("_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
          from_real_kernel, "dim=[1], onesided=True; dim=[1, 0], normalization=2");
  ops.add("_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor",
          to_real_kernel, "t(3, 5) + 1j * t(3, 5), [0, 1], 1, 9");
  ops.add("_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
          complex_kernel, "t(3, 5) + 1j * t(3, 5), [1], 0, True; t(3, 5) * 1j, [0, 1], 2, False");

  ops.add("fft_fftshift(Tensor self, int[1]? dim=None) -> Tensor", shift<Forward>,
          "; t(4, 5), [0]");
  ops.add("fft_ifftshift(Tensor self, int[1]? dim=None) -> Tensor", shift<Backward>,
          "; t(4, 5), [0]");
  constexpr std::string_view kSpacing =
      "(int n, float d=1.0, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
      "bool? pin_memory=None) -> Tensor";
  ops.add(format("fft_fftfreq{}", kSpacing), frequencies<false>, "7; 8, 0.25, dtype=float64");
  ops.add(format("fft_rfftfreq{}", kSpacing), frequencies<true>, "7; 8, 0.25");

  constexpr std::string_view kFrames =
      "Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None";
  constexpr std::string_view kSpectra =
      "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? "
      "align_to_window=None";
  ops.add(
      format("stft({}, {}) -> Tensor", kFrames, kSpectra),
      [](Tensor x, int64_t n_fft, MaybeInt hop, MaybeInt win_length, MaybeTensor window,
         bool normalized, MaybeBool onesided, MaybeBool return_complex, MaybeBool align_to_window) {
        return stft(x, n_fft, hop, win_length, window, false, "constant", normalized, onesided,
                    return_complex, align_to_window);
      },
      "t(2, 50), 16, 5, 12, t(12), True, return_complex=True; t(30) * 1j, 8, window=t(8); t(30), "
      "8, 3, 4, t(4), onesided=False, return_complex=True, align_to_window=True");
  ops.add(format("stft.center({}, bool center=True, str pad_mode=\"reflect\", {}) -> Tensor",
                 kFrames, kSpectra),
          stft, "t(2, 50), 9, window=t(9), return_complex=True");
  ops.add(format("istft({}, bool center=True, bool normalized=False, bool? onesided=None, int? "
                 "length=None, bool return_complex=False) -> Tensor",
                 kFrames),
          istft,
          "t(2, 9, 7) + 1j * t(9, 7), 16, 5, 12, t(12, low=1); t(8, 5) * 1j + 1, 8, 3, 8, t(8, "
          "low=1), False, True, False, 17, True");
}

}  // namespace wootz::ops
