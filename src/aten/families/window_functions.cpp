// The windows that taper a frame of a signal.
#include <numbers>

#include "aten/call.h"
#include "aten/families/families.h"

namespace wootz::ops {
namespace {

/// The window at `place`, which runs from 0 to 1, for the values of its own parameters.
using Taper = Tensor (*)(Tensor place, const std::vector<double>& settings);

Tensor wave(Tensor place, int cycles) {
  return apply(ScalarOp::Cos, place * (2 * std::numbers::pi * cycles));
}

Tensor hann(Tensor place, const std::vector<double>& /*settings*/) {
  return 0.5 - 0.5 * wave(place, 1);
}

Tensor hamming(Tensor place, const std::vector<double>& settings) {
  const double alpha = settings.empty() ? 0.54 : settings[0];
  const double beta = settings.size() < 2 ? 0.46 : settings[1];
  return alpha - beta * wave(place, 1);
}

Tensor blackman(Tensor place, const std::vector<double>& /*settings*/) {
  return 0.42 - 0.5 * wave(place, 1) + 0.08 * wave(place, 2);
}

Tensor bartlett(Tensor place, const std::vector<double>& /*settings*/) {
  return 1 - abs(2 * place - 1);
}

Tensor kaiser(Tensor place, const std::vector<double>& settings) {
  const Tensor beta = full(place.graph(), place.dtype(), {}, settings.empty() ? 12 : settings[0]);
  const auto bessel = [](Tensor x) { return call(x.graph(), "aten.i0.default", {{x}})[0]; };
  return bessel(beta * 2 * sqrt(place * (1 - place))) / bessel(beta);
}

/// `parameters` follow the length: whether it is periodic, and then the taper's own.
void declare_window(Family& ops, std::string_view name, std::string_view parameters, Taper taper,
                    std::string_view samples) {
  const auto lowering = [taper](GraphBuilder& graph, Arguments& arguments) {
    constexpr size_t kOptions = 4;
    const size_t own = arguments.size() - kOptions;
    const Sym length = unpack(arguments[0], As<Sym>());
    check(graph, less_equal(0, length), "the length is negative");
    const bool is_periodic = own < 2 || unpack(arguments[1], As<bool>());
    std::vector<double> settings;
    for (size_t i = 2; i < own; ++i) settings.push_back(unpack(arguments[i], As<double>()));
    const Tensor steps = arange(graph, length).to(DType::Float64);
    const Tensor window = taper(steps / steps.number(is_periodic ? length : length - 1), settings);
    const auto dtype = unpack(arguments[own], As<std::optional<DType>>());
    return Tensors{where(steps.number(length).to(DType::Int64) == 1, 1, window)
                       .to(dtype.value_or(default_dtype()))};
  };
  ops.declare(format("{}(int window_length{}, *, ScalarType? dtype=None, Layout? layout=None, "
                     "Device? device=None, bool? pin_memory=None) -> Tensor",
                     name, parameters),
              Compute::AsGiven, lowering, samples);
}

}  // namespace

void declare_window_functions(Family& ops) {
  ops.all_with(Complex::AsWritten);
  const auto declare = [&](std::string_view name, Taper taper) {
    declare_window(ops, format("{}_window", name), "", taper, "12; 1; 0");
    declare_window(ops, format("{}_window.periodic", name), ", bool periodic", taper,
                   "13, False, dtype=float64");
  };
  declare("hann", hann);
  declare("hamming", hamming);
  declare("blackman", blackman);
  declare("bartlett", bartlett);
  declare("kaiser", kaiser);
  declare_window(ops, "hamming_window.periodic_alpha", ", bool periodic, float alpha", hamming,
                 "12, True, 0.6");
  declare_window(ops, "hamming_window.periodic_alpha_beta",
                 ", bool periodic, float alpha, float beta", hamming, "12, False, 0.6, 0.3");
  declare_window(ops, "kaiser_window.beta", ", bool periodic, float beta", kaiser,
                 "12, False, 5.0");
}

}  // namespace wootz::ops
