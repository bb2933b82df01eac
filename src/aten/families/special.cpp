// The relatives of the gamma function and of the error function, and entropies.
#include <array>
#include <cmath>
#include <numbers>

#include "aten/families/families.h"
#include "tensor/element_loop.h"
#include "tensor/series.h"

namespace wootz::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

/// B2, B4 and so on.
constexpr std::array kBernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
/// How many terms of a sum are added up before the Euler-Maclaurin formula gives the rest.
constexpr int kLeadingTerms = 10;

Tensor lgamma(Tensor x) { return apply(ScalarOp::Lgamma, x); }
Tensor erfc(Tensor x) { return apply(ScalarOp::Erfc, x); }
Tensor is_pole(Tensor x) { return (x <= 0) & (x == floor(x)); }

Tensor digamma(Tensor x) {
  const Tensor positive = where(x < 0, 1 - x, x);
  const Tensor far = positive + kLeadingTerms;
  Coefficients terms{0};
  for (const double b : kBernoulli) terms.push_back(b / static_cast<double>(2 * terms.size()));
  Tensor sum = log(far) - 0.5 / far - polynomial(1 / (far * far), terms);
  for (int k = kLeadingTerms - 1; k >= 0; --k) sum = sum - 1 / (positive + k);
  const Tensor reflected = sum - pi / apply(ScalarOp::Tan, (x - apply(ScalarOp::Trunc, x)) * pi);
  return where(x == 0, -1 / x, where(is_pole(x), kNaN, where(x < 0, reflected, sum)));
}

/// The sum of `(far + k)^-s` over all k, in units of its first term.
Tensor zeta_tail(Tensor s, Tensor far) {
  const Tensor inverse = 1 / far;
  Tensor rest = far / (s - 1) + 0.5;
  Tensor factor = s * inverse * 0.5;
  int n = 2;
  for (const double b : kBernoulli) {
    rest = multiply_add(factor, b, rest);
    factor = factor * ((s + (n - 1)) * (s + n) * (1.0 / ((n + 1) * (n + 2)))) * inverse * inverse;
    n += 2;
  }
  return rest;
}

/// Hurwitz's, in float64. The terms of a negative `q` that lie below zero are a difference of two
/// more such sums, which the loop goes on to.
Tensor wide_zeta(Tensor given_s, Tensor given_q) {
  ElementLoop loop({given_s, given_q});
  const Tensor s = loop[0].to(DType::Float64);
  const Tensor q = loop[1].to(DType::Float64);
  loop.start_only_if(~((s <= 1) | is_pole(q)), where(s < 1, kNaN, full_like(s, kInfinity)));
  const Tensor above = where(q < 0, q - floor(q), q);
  const Tensor sign = where(s != floor(s), kNaN, 1 - 2 * (s - 2 * floor(s * 0.5)));
  const Tensor k = loop.carry(0.0);
  const Tensor part = loop.carry(0.0);
  const Tensor sum = loop.carry(0.0);
  const auto in_part = [&](const auto& function) {
    return where(part == 0, function(above),
                 where(part == 1, function(1 - above), function(1 - q)));
  };
  const Tensor exponent = given_s.constant() ? Tensor(-given_s.constant()->as_double()) : -s;
  const Tensor term = power(in_part([](Tensor start) { return start; }) + k, exponent);
  const Tensor tail = in_part([&](Tensor start) { return zeta_tail(s, start + kLeadingTerms); });
  const Tensor is_last = k == kLeadingTerms;
  const Tensor next = sum + where(is_last & (term != 0), term * tail, term) *
                                where(part == 0, 1, where(part == 1, sign, -sign));
  loop.set_next(k, where(is_last, 0, k + 1));
  loop.set_next(part, where(is_last, part + 1, part));
  loop.set_next(sum, next);
  return loop.finish(next, ~is_last | (q < 0), int64_t{3} * (kLeadingTerms + 1));
}

Tensor zeta(Tensor s, Tensor q) { return wide_zeta(s, q).to(floating(result_type({s, q}))); }

Tensor polygamma(int64_t order, Tensor x) {
  require(order >= 0, "the order is negative");
  if (order == 0) return in_float64<digamma>(x);
  const double s = static_cast<double>(order) + 1;
  return (wide_zeta(s, x) * (std::tgamma(s) * (order % 2 == 1 ? 1 : -1))).to(x.dtype());
}

Tensor multivariate_lgamma(Tensor x, int64_t dimensions) {
  require(dimensions >= 1, "p must be at least 1");
  const auto p = static_cast<double>(dimensions);
  const Tensor halves = arange(x.graph(), dimensions).to(x.dtype()).along(0, x.rank() + 1) * 0.5;
  return lgamma(x - halves).sum({0}).select(0, 0) + p * (p - 1) / 4 * std::log(pi);
}

/// `x^a exp(-x) / gamma(a)`. With a large `a` Stirling's series avoids the cancellation.
Tensor gamma_weight(Tensor a, Tensor x) {
  const Tensor excess = (x - a) / a;
  const Tensor stirling = polynomial(1 / (a * a), {1.0 / 12, -1.0 / 360, 1.0 / 1260}) / a;
  return exp(where((a > 50) & (excess > -0.5),
                   a * (log1p(excess) - excess) + 0.5 * log(a / (2 * pi)) - stirling,
                   a * log(x) - x - lgamma(a)));
}

Tensor is_lower_part(Tensor a, Tensor x) { return (x < 2) | (x < a); }
/// There a series takes about nine times the root of `a` terms.
Tensor converges_slowly(Tensor a, Tensor x) { return (a > 1e4) & (abs(x - a) < a * 0.5); }

/// The smaller part over its weight, where a series converges slowly. It is the integral of
/// `exp(a u - x expm1(u))` from 0 in the direction in which that falls, by the trapezoid rule on
/// nodes that crowd towards 0.
Tensor gamma_part_by_quadrature(Tensor given_a, Tensor given_x, DType dtype) {
  constexpr double kStep = 0.1;
  ElementLoop loop({given_a, given_x});
  const Tensor a = loop[0].to(DType::Float64);
  const Tensor x = loop[1].to(DType::Float64);
  loop.start_only_if(converges_slowly(a, x), 0);
  const Tensor t = loop.carry(-3.6);
  const Tensor sum = loop.carry(0.0);
  const Tensor crowding = exp(-t);
  const Tensor node = exp(t - crowding);
  const Tensor scale = 1 / (abs(x - a) + sqrt(x));
  const Tensor u = where(x < a, -scale, scale) * node;
  const Tensor next = sum + exp(a * u - x * apply(ScalarOp::Expm1, u)) * node * (1 + crowding);
  loop.set_next(t, t + kStep);
  loop.set_next(sum, next);
  return loop.finish((next * scale * kStep).to(dtype), true, 76);
}

/// The same anywhere. The lower part is a power series, and the upper one Legendre's continued
/// fraction, which is summed as a series too.
Tensor gamma_part(Tensor given_a, Tensor given_x, DType dtype) {
  ElementLoop loop({given_a, given_x, gamma_part_by_quadrature(given_a, given_x, dtype)});
  const Tensor a = loop[0].to(DType::Float64);
  const Tensor x = loop[1].to(DType::Float64);
  loop.start_only_if(~converges_slowly(a, x) & (a > 0) & (x > 0), loop[2]);
  const Tensor is_lower = is_lower_part(a, x);
  const Tensor first = 1 / where(is_lower, a, x - a + 1);
  const Tensor k = loop.carry(1.0);
  const Tensor last_ratio = loop.carry(0.0);
  const Tensor term = loop.carry(first);
  const Tensor sum = loop.carry(first);
  const Tensor above = k * (k - a) * (1 + last_ratio);
  const Tensor middle = x - a + 2 * k;
  const Tensor ratio =
      where(is_lower, x, above) / where(is_lower, a + k, middle * middle - 1 - above);
  const Tensor next_term = term * ratio;
  const Tensor next_sum = sum + next_term;
  loop.set_next(k, k + 1);
  loop.set_next(last_ratio, ratio);
  loop.set_next(term, next_term);
  loop.set_next(sum, next_sum);
  return loop.finish(next_sum, abs(next_term) > sum * (epsilon(dtype) / 16), 1200);
}

/// The regularised incomplete gamma function.
template <bool Lower>
Tensor incomplete_gamma(Tensor a, Tensor x) {
  const DType dtype = floating(result_type({a, x}));
  const Tensor sum = gamma_part(a, x, dtype);
  a = full_like(sum, a);
  x = full_like(sum, x);
  const Tensor is_whole = (a == 0) | (x == kInfinity);
  const Tensor is_none = (x == 0) | (a == kInfinity);
  const Tensor is_lower = is_none | (~is_whole & is_lower_part(a, x));
  const Tensor part = where(is_whole | is_none, 0, gamma_weight(a, x) * sum);
  const Tensor is_defined = ~((a < 0) | (x < 0) | (is_whole & is_none) | ((a == 0) & is_nan(x)));
  return where(is_defined, where(is_lower == Lower, part, 1 - part), kNaN).to(dtype);
}

Tensor erfcx(Tensor x) {
  const Coefficients terms = progression(inv_sqrtpi, 8, [](double k) { return 0.5 - k; });
  return where(x < 25, exp(x * x) * erfc(x), polynomial(1 / (x * x), terms) / x);
}

/// The `y` with `erfc(y) = tail`, for a small `tail`.
Tensor inverse_error_in_tail(Tensor tail) {
  // Solving erf(y)^2 = 1 - exp(-y^2 (4 / pi + a y^2) / (1 + a y^2)) gives two digits.
  constexpr double kA = 0.147;
  const Tensor logarithm = log(tail.to(DType::Float64));
  const Tensor exponent = -std::numbers::ln2 - logarithm;
  const Tensor half = 2 / (pi * kA) - exponent * 0.5;
  Tensor y = sqrt(sqrt(half * half + exponent * (1 / kA)) - half);
  // Halley's method, on the logarithm, triples the digits.
  for (int step = 0; step < (tail.dtype() == DType::Float64 ? 2 : 1); ++step) {
    const Tensor scaled = erfcx(y);
    const Tensor newtons = (log(scaled) - y * y - logarithm) * scaled * (0.5 / inv_sqrtpi);
    y = y + newtons / (1 + newtons * (inv_sqrtpi / scaled - y));
  }
  return y;
}

/// The `y` with `erf(y) = x`, times `factor`. `tail` is `1 - abs(x)`, with all of its digits.
Tensor inverse_error(ElementLoop& loop, Tensor x, Tensor tail, double factor) {
  static const Coefficients kNarrow{1.62354201,      0.241630415,    -0.00573814499,
                                    -0.000836204258, 0.000195083113, -1.27040252e-05,
                                    -1.7616682e-06,  4.47690289e-07, -2.01650976e-08,
                                    -5.43665869e-09, 7.07941955e-10};
  static const Coefficients kWide{
      1.6235420064648298,      0.2416304041661583,     -0.0057381352210056228,
      -0.00083618177690949645, 0.00019506132441192065, -1.2716422638199853e-05,
      -1.7480020929896479e-06, 4.499854247615572e-07,  -2.3688730211185042e-08,
      -5.4671784681253198e-09, 1.1107998998534979e-09, -3.1425785137828936e-11,
      -1.732952481239926e-11,  2.6990332675037463e-12, 6.4493898551875719e-15,
      -5.2942692659815227e-14, 6.293734713664433e-15,  2.7567170138166911e-16,
      -1.5731123503391285e-16, 1.2748590953505584e-17, 1.6568902070326574e-18,
      -3.860192377004802e-19,  5.9949571622189329e-21, 4.2283196471144115e-21,
      -2.9904502432726966e-22};
  const Tensor v = -3 - log(tail * (1 + abs(x)));
  loop.start_only_if(
      (v > 3) & (tail > 0),
      where(tail == 0, x * kInfinity,
            x * factor * polynomial(v, x.dtype() == DType::Float64 ? kWide : kNarrow)));
  return loop.finish_at_once(copy_sign((inverse_error_in_tail(tail) * factor).to(x.dtype()), x));
}

Tensor erfinv(Tensor x) {
  ElementLoop loop({x});
  return inverse_error(loop, loop[0], 1 - abs(loop[0]), 1);
}

Tensor ndtri(Tensor p) {
  ElementLoop loop({p});
  return inverse_error(loop, 2 * loop[0] - 1, 2 * minimum(loop[0], 1 - loop[0]), sqrt2);
}

Tensor log_ndtr(Tensor x) {
  const Tensor t = x / sqrt2;
  return where(x < -1, log(erfcx(-t) / 2) - t * t, log1p(-erfc(t) / 2));
}

Tensor entropy(Tensor x) { return where(x < 0, -kInfinity, where(x == 0, 0, -x * log(x))); }

Tensor xlog1py(Tensor x, Tensor y) {
  y = full(x.has_graph() ? x.graph() : y.graph(), floating(result_type({x, y})), y.shape(), y);
  return where((x == 0) & ~is_nan(y), 0, x * log1p(y));
}

}  // namespace

void declare_special(Family& ops) {
  using enum Compute;
  ops.all_with(Trait::Elementwise);
  const auto function = [&](std::initializer_list<std::string_view> names,
                            Tensor (*lowering)(Tensor), std::string_view samples) {
    for (const std::string_view name : names) {
      ops.add(format("{}(Tensor self) -> Tensor", name), Floating, lowering,
              format("edges(3, 19); {}", samples));
    }
  };
  function({"digamma", "special_digamma", "special_psi"}, in_float64<digamma>, "");
  function({"special_erfcx"}, in_float64<erfcx>, "t(3, 19, low=-5, high=60)");
  function({"erfinv", "special_erfinv"}, erfinv, "t(3, 19, low=-1, high=1)");
  function({"special_ndtri"}, ndtri, "t(3, 19, low=0, high=1) ** 9");
  function({"special_log_ndtr"}, in_float64<log_ndtr>, "t(3, 19, low=-50, high=9)");
  function({"special_ndtr"}, [](Tensor x) { return erfc(x / -sqrt2) / 2; }, "");
  function({"special_entr"}, entropy, "");

  for (const char* prefix : {"", "special_"}) {
    ops.add(format("{}polygamma(int n, Tensor self) -> Tensor", prefix), Floating, polygamma,
            "0; 1, t(3, 19, low=0); 2; 5, t(3, 19, low=0, high=40)");
  }
  for (const char* name : {"mvlgamma", "special_multigammaln"}) {
    ops.add(format("{}(Tensor self, int p) -> Tensor", name), Floating, multivariate_lgamma,
            "t(3, 19, low=2), 3");
  }
  const auto incomplete = [&](std::string_view name, Tensor (*lowering)(Tensor, Tensor)) {
    ops.add(format("{}(Tensor self, Tensor other) -> Tensor", name), Floating, lowering,
            "edges(3, 19), edges(3, 19); t(3, 19, low=0, high=9), t(19, low=0, high=9); "
            "t(3, 19, low=900, high=999), t(19, low=900, high=999); "
            "t(3, 19, low=40000, high=41000), t(19, low=40000, high=41000)");
  };
  for (const char* name : {"igamma", "special_gammainc"}) incomplete(name, incomplete_gamma<true>);
  for (const char* name : {"igammac", "special_gammaincc"})
    incomplete(name, incomplete_gamma<false>);

  const auto binary = [&](std::string_view name, Tensor (*lowering)(Tensor, Tensor)) {
    ops.add(format("{}(Tensor self, Tensor other) -> Tensor", name), Floating, lowering);
    ops.add(format("{}.self_scalar(Scalar self, Tensor other) -> Tensor", name), Floating, lowering,
            "3");
    ops.add(format("{}.other_scalar(Tensor self, Scalar other) -> Tensor", name), Floating,
            lowering);
  };
  binary("special_zeta", zeta);
  binary("special_xlog1py", xlog1py);
}

}  // namespace wootz::ops
