// Bessel and Airy functions: power series near zero, and Hankel's expansions far from it. Each
// changes over where the series' cancellation equals the expansion's least term.
#include <cmath>
#include <numbers>

#include "aten/families/families.h"
#include "tensor/series.h"

namespace wootz::ops {
namespace {

using std::numbers::pi;

/// 1 / (k! (k + order)!)
Coefficients ascending(int order, int count) {
  return progression(1, count, [&](double k) { return 1 / (k * (k + order)); });
}

/// J, or I if `sign` is 1, of order 0 or 1.
Tensor regular_series(Tensor x, int order, double sign, int count) {
  const Tensor sum = polynomial(x * x * (sign / 4), ascending(order, count));
  return order == 0 ? sum : sum * x * 0.5;
}

/// What Y and K share: pi / 2 times Y if `sign` is -1, and K up to its sign otherwise.
Tensor singular_series(Tensor x, int order, double sign, int count) {
  Coefficients terms = ascending(order, count);
  double digammas = order - 2 * std::numbers::egamma;
  for (int k = 0; k < count; ++k) {
    terms[k] *= digammas / 2;
    digammas += 1.0 / (k + 1) + 1.0 / (k + 1 + order);
  }
  const Tensor rest = polynomial(x * x * (sign / 4), terms);
  const Tensor logarithmic = log(x * 0.5) * regular_series(x, order, sign, count);
  if (order == 0) return logarithmic - rest;
  return where(x == 0, sign * kInfinity, logarithmic - rest * x * 0.5 + sign / x);
}

Coefficients hankel(double order, int count) {
  return progression(1, count, [&](double k) {
    return (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k);
  });
}

constexpr double kWavesBegin = 13;

/// A wave of amplitude about 1 that lags `cos(x)` by `phase`.
Tensor wave(Tensor x, double order, double phase) {
  Coefficients even;
  Coefficients odd;
  for (const double term : hankel(order, 26))
    (even.size() == odd.size() ? even : odd).push_back(term);
  const Tensor step = -1 / (x * x);
  const Tensor p = polynomial(step, even);
  const Tensor q = polynomial(step, odd) / x;
  // Subtracting the phase from a large `x` would round it away.
  return cos(x) * (p * std::cos(phase) + q * std::sin(phase)) +
         sin(x) * (p * std::sin(phase) - q * std::cos(phase));
}

template <int Order>
Tensor bessel_j(Tensor x) {
  const Tensor size = abs(x);
  const Tensor far = wave(size, Order, (2 * Order + 1) * pi / 4) * sqrt(2 / pi / size);
  return where(size < kWavesBegin, regular_series(x, Order, -1, 32),
               Order == 0 ? far : where(x < 0, -far, far));
}

template <int Order>
Tensor bessel_y(Tensor x) {
  return where(x < kWavesBegin, singular_series(x, Order, -1, 32) * (2 / pi),
               wave(x, Order, (2 * Order + 3) * pi / 4) * sqrt(2 / pi / x));
}

/// With `Scaled`, times `exp(-abs(x))`.
template <int Order, bool Scaled>
Tensor bessel_i(Tensor x) {
  const Tensor size = abs(x);
  const Tensor near = regular_series(size, Order, 1, 36);
  const Tensor far = polynomial(-1 / size, hankel(Order, 24)) * rsqrt(size * (2 * pi));
  const Tensor result =
      Scaled ? where(size < 18, near * exp(-size), far) : where(size < 18, near, far * exp(size));
  return Order == 0 ? result : copy_sign(result, x);
}

/// With `Scaled`, times `exp(x)`. Far from zero that is the integral over all `s` of
/// `exp(-s^2) (1 + s^2 / x)^order / sqrt(2 x + s^2)`, on which the trapezoid rule converges fast.
template <int Order, bool Scaled>
Tensor bessel_k(Tensor x) {
  constexpr double kStep = 0.35;
  const Tensor near = singular_series(x, Order, 1, 14) * (Order == 0 ? -1 : 1);
  const Tensor inverse = 1 / x;
  Tensor far = kStep * rsqrt(2 * x);
  for (int node = 1; node < 18; ++node) {
    const double square = node * kStep * node * kStep;
    const Tensor term = 2 * kStep * std::exp(-square) / sqrt(2 * x + square);
    far = far + (Order == 0 ? term : term * (1 + square * inverse));
  }
  return Scaled ? where(x <= 2, near * exp(x), far) : where(x <= 2, near, far * exp(-x));
}

Tensor airy_ai(Tensor x) {
  const auto series = [&](double first, double shift) {
    const auto ratio = [&](double k) { return 1 / (3 * k * (3 * k + shift)); };
    return polynomial(x * x * x, progression(first, 28, ratio));
  };
  const Tensor near = series(1 / (std::cbrt(9.0) * std::tgamma(2.0 / 3)), -1) -
                      x * series(1 / (std::cbrt(3.0) * std::tgamma(1.0 / 3)), 1);
  const Tensor root = sqrt(abs(x));
  const Tensor zeta = abs(x) * root * (2.0 / 3);
  const Tensor far = where(x < 0, wave(zeta, 1.0 / 3, pi / 4),
                           exp(-zeta) * polynomial(1 / zeta, hankel(1.0 / 3, 19)) * 0.5);
  return where(x == kInfinity, kNaN, where((x > -7.25) & (x < 5.75), near, far * rsqrt(root * pi)));
}

Tensor spherical_bessel_j0(Tensor x) {
  return where(x == 0, 1, where(abs(x) == kInfinity, 0, sin(x) / x));
}

}  // namespace

void declare_bessel(Family& ops) {
  ops.all_with(Trait::Elementwise);
  const auto function = [&](std::string_view name, std::string_view parameter,
                            Tensor (*lowering)(Tensor)) {
    ops.add(format("{}(Tensor {}) -> Tensor", name, parameter), Compute::Floating, lowering,
            "; t(3, 19, low=-30, high=30); edges(3, 19).clamp(-80, 80)");
  };
  function("special_bessel_j0", "self", in_float64<bessel_j<0>>);
  function("special_bessel_j1", "self", in_float64<bessel_j<1>>);
  function("special_bessel_y0", "self", in_float64<bessel_y<0>>);
  function("special_bessel_y1", "self", in_float64<bessel_y<1>>);
  for (const char* name : {"i0", "special_i0", "special_modified_bessel_i0"})
    function(name, "self", in_float64<bessel_i<0, false>>);
  for (const char* name : {"special_i1", "special_modified_bessel_i1"})
    function(name, "self", in_float64<bessel_i<1, false>>);
  function("special_i0e", "self", in_float64<bessel_i<0, true>>);
  function("special_i1e", "self", in_float64<bessel_i<1, true>>);
  function("special_modified_bessel_k0", "self", in_float64<bessel_k<0, false>>);
  function("special_modified_bessel_k1", "self", in_float64<bessel_k<1, false>>);
  function("special_scaled_modified_bessel_k0", "x", in_float64<bessel_k<0, true>>);
  function("special_scaled_modified_bessel_k1", "x", in_float64<bessel_k<1, true>>);
  function("special_airy_ai", "x", in_float64<airy_ai>);
  function("special_spherical_bessel_j0", "x", in_float64<spherical_bessel_j0>);
}

}  // namespace wootz::ops
