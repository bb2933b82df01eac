// The relatives of the gamma function and of the error function, and entropies.
#include <array>
#include <cmath>
#include <numbers>

#include "aten/families/families.h"
#include "tensor/series.h"
#include "tensor/statistics.h"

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

Tensor zeta_of_positive(Tensor s, Tensor q) {
  const Tensor far = q + kLeadingTerms;
  Tensor rest = far / (s - 1) + 0.5;
  Tensor factor = s / (2 * far);
  int n = 2;
  for (const double b : kBernoulli) {
    rest = rest + factor * b;
    factor = factor * (s + (n - 1)) * (s + n) / (far * far * ((n + 1) * (n + 2)));
    n += 2;
  }
  const Tensor scale = power(far, -s);
  return sum_last(power(q.unsqueeze(-1) + arange(q.graph(), kLeadingTerms), -s.unsqueeze(-1))) +
         where(scale == 0, 0, scale * rest);
}

/// Hurwitz's. The terms of a negative `q` that lie below zero are a difference of two more.
Tensor zeta(Tensor s, Tensor q) {
  const Tensor above = where(q < 0, q - floor(q), q);
  const Tensor below = zeta_of_positive(s, 1 - above) - zeta_of_positive(s, 1 - q);
  const Tensor sign = where(s != floor(s), kNaN, 1 - 2 * (s % 2));
  const Tensor sum = zeta_of_positive(s, above) + where(q < 0, below * sign, 0);
  return where(s < 1, kNaN, where((s == 1) | is_pole(q), kInfinity, sum));
}

Tensor polygamma(int64_t order, Tensor x) {
  require(order >= 0, "the order is negative");
  if (order == 0) return in_float64<digamma>(x);
  const double s = static_cast<double>(order) + 1;
  const Tensor wide = x.to(DType::Float64);
  return (zeta(full_like(wide, s), wide) * (std::tgamma(s) * (order % 2 == 1 ? 1 : -1)))
      .to(x.dtype());
}

Tensor multivariate_lgamma(Tensor x, int64_t dimensions) {
  require(dimensions >= 1, "p must be at least 1");
  const auto p = static_cast<double>(dimensions);
  return sum_last(lgamma(x.unsqueeze(-1) - arange(x.graph(), dimensions).to(x.dtype()) * 0.5)) +
         p * (p - 1) / 4 * std::log(pi);
}

/// `x^a exp(-x) / gamma(a)`. With a large `a` Stirling's series avoids the cancellation.
Tensor gamma_weight(Tensor a, Tensor x) {
  const Tensor excess = (x - a) / a;
  const Tensor stirling = polynomial(1 / (a * a), {1.0 / 12, -1.0 / 360, 1.0 / 1260}) / a;
  return exp(where((a > 50) & (excess > -0.5),
                   a * (log1p(excess) - excess) + 0.5 * log(a / (2 * pi)) - stirling,
                   a * log(x) - x - lgamma(a)));
}

/// The integral of `exp(a u - x expm1(u))` from 0 in the direction in which it falls, by the
/// trapezoid rule on nodes that crowd towards 0. Unlike a series it is as short for every `a`.
Tensor gamma_tail(Tensor a, Tensor x) {
  constexpr double kStep = 0.1;
  const Tensor t = arange(x.graph(), 76).to(DType::Float64) * kStep - 3.6;
  const Tensor node = exp(t - exp(-t));
  const Tensor scale = 1 / (abs(x - a) + sqrt(x));
  const Tensor u = where(x < a, -scale, scale).unsqueeze(-1) * node;
  const Tensor height = exp(a.unsqueeze(-1) * u - x.unsqueeze(-1) * apply(ScalarOp::Expm1, u));
  return sum_last(height * (node * (1 + exp(-t)))) * scale * kStep;
}

/// The regularised incomplete gamma function.
template <bool Lower>
Tensor incomplete_gamma(Tensor a, Tensor x) {
  Tensor series = 1;
  for (int k = 24; k > 0; --k) series = 1 + series * x / (a + k);
  Tensor part = gamma_weight(a, x) * where(x < 2, series / a, gamma_tail(a, x));
  const Tensor is_whole = (a == 0) | (x == kInfinity);
  const Tensor is_none = (x == 0) | (a == kInfinity);
  const Tensor is_lower = is_none | (~is_whole & ((x < 2) | (x < a)));
  part = where(is_whole | is_none, 0, part);
  const Tensor is_defined = ~((a < 0) | (x < 0) | (is_whole & is_none) | ((a == 0) & is_nan(x)));
  return where(is_defined, where(is_lower == Lower, part, 1 - part), kNaN);
}

Tensor erfcx(Tensor x) {
  const Coefficients terms = progression(inv_sqrtpi, 8, [](double k) { return 0.5 - k; });
  return where(x < 25, exp(x * x) * erfc(x), polynomial(1 / (x * x), terms) / x);
}

/// The `y` with `erf(y) = head` and `erfc(y) = tail`. Whichever is smaller holds the precision.
Tensor inverse_error(Tensor head, Tensor tail) {
  // Solving erf(y)^2 = 1 - exp(-y^2 (4 / pi + a y^2) / (1 + a y^2)) gives two digits.
  constexpr double kA = 0.147;
  const Tensor logarithm = -log(tail * (1 + head));
  const Tensor half = 2 / (pi * kA) - logarithm / 2;
  Tensor y = sqrt(maximum(sqrt(half * half + logarithm / kA) - half, 0));
  // Newton's method, on the logarithm in the tail, where that is nearly a parabola.
  for (int step = 0; step < 4; ++step) {
    const Tensor scaled = erfcx(y);
    y = y + where(head < 0.5, (head - apply(ScalarOp::Erf, y)) * exp(y * y),
                  (log(scaled) - y * y - log(tail)) * scaled) /
                (2 * inv_sqrtpi);
  }
  return where(tail == 0, kInfinity, y);
}

Tensor erfinv(Tensor x) { return copy_sign(inverse_error(abs(x), 1 - abs(x)), x); }

Tensor ndtri(Tensor p) {
  return copy_sign(inverse_error(abs(2 * p - 1), 2 * minimum(p, 1 - p)) * sqrt2, p - 0.5);
}

Tensor log_ndtr(Tensor x) {
  const Tensor t = x / sqrt2;
  return where(x < -1, log(erfcx(-t) / 2) - t * t, log1p(-erfc(t) / 2));
}

Tensor entropy(Tensor x) { return where(x < 0, -kInfinity, where(x == 0, 0, -x * log(x))); }

Tensor xlog1py(Tensor x, Tensor y) { return where((x == 0) & ~is_nan(y), 0, x * log1p(y)); }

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
  function({"erfinv", "special_erfinv"}, in_float64<erfinv>, "t(3, 19, low=-1, high=1)");
  function({"special_ndtri"}, in_float64<ndtri>, "t(3, 19, low=0, high=1) ** 9");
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
            "t(3, 19, low=900, high=999), t(19, low=900, high=999)");
  };
  for (const char* name : {"igamma", "special_gammainc"})
    incomplete(name, in_float64<incomplete_gamma<true>>);
  for (const char* name : {"igammac", "special_gammaincc"})
    incomplete(name, in_float64<incomplete_gamma<false>>);

  const auto binary = [&](std::string_view name, Tensor (*lowering)(Tensor, Tensor)) {
    ops.add(format("{}(Tensor self, Tensor other) -> Tensor", name), Floating, lowering);
    ops.add(format("{}.self_scalar(Scalar self, Tensor other) -> Tensor", name), Floating, lowering,
            "3");
    ops.add(format("{}.other_scalar(Tensor self, Scalar other) -> Tensor", name), Floating,
            lowering);
  };
  binary("special_zeta", in_float64<zeta>);
  binary("special_xlog1py", in_float64<xlog1py>);
}

}  // namespace wootz::ops
