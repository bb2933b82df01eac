// Rounding, and elementary and special functions.
#include <cmath>
#include <numbers>

#include "aten/families/families.h"

namespace wootz::ops {
namespace {

using std::numbers::pi;

template <ScalarOp Op>
Tensor unary(Tensor x) {
  return apply(Op, x);
}

template <ScalarOp Op>
Tensor rounded(Tensor x) {
  return is_floating(x.dtype()) ? apply(Op, x) : x;
}

Tensor round_to_decimals(Tensor x, int64_t decimals) {
  if (!is_floating(x.dtype())) return x;
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return decimals < 0 ? apply(ScalarOp::Round, x / scale) * scale
                      : apply(ScalarOp::Round, x * scale) / scale;
}

Tensor atan2(Tensor y, Tensor x) { return apply(ScalarOp::Atan2, y, x); }

Tensor logaddexp(Tensor a, Tensor b) {
  return where((a == b) & (abs(a) == kInfinity), a, maximum(a, b) + log1p(exp(-abs(a - b))));
}

Tensor xlogy(Tensor x, Tensor y) {
  y = y.to(floating(result_type({x, y})));
  return where((x == 0) & ~is_nan(y), 0, x * log(y));
}

Tensor logit(Tensor x, MaybeTensor eps) {
  if (eps) x = where(x < *eps, *eps, minimum(x, 1 - eps->to(x.dtype())));
  return log(x / (1 - x));
}

Tensor sinc(Tensor x) {
  const Tensor angle = x * pi;
  return where(x == 0, 1, apply(ScalarOp::Sin, angle) / angle);
}

}  // namespace

void declare_math(Family& ops) {
  using enum Compute;
  using enum ScalarOp;
  const auto function = [&](std::initializer_list<std::string_view> names, Compute compute,
                            Tensor (*lowering)(Tensor)) {
    for (const std::string_view name : names) {
      ops.add(format("{}(Tensor self) -> Tensor", name), compute, lowering);
    }
  };
  function({"floor"}, AsGiven, rounded<Floor>);
  function({"ceil"}, AsGiven, rounded<Ceil>);
  function({"trunc", "fix"}, AsGiven, rounded<Trunc>);
  function({"round"}, AsGiven, rounded<Round>);
  function({"frac"}, Promoted, [](Tensor x) { return x - apply(Trunc, x); });
  ops.add("round.decimals(Tensor self, *, int decimals) -> Tensor", Promoted, round_to_decimals,
          "decimals=1; decimals=-1");

  function({"sqrt"}, Floating, sqrt);
  function({"rsqrt"}, Floating, rsqrt);
  function({"exp"}, Floating, exp);
  function({"exp2", "special_exp2"}, Floating, unary<Exp2>);
  function({"expm1", "special_expm1"}, Floating, unary<Expm1>);
  function({"log"}, Floating, log);
  function({"log2"}, Floating, unary<Log2>);
  function({"log10"}, Floating, unary<Log10>);
  function({"log1p", "special_log1p"}, Floating, log1p);
  function({"sin"}, Floating, unary<Sin>);
  function({"cos"}, Floating, unary<Cos>);
  function({"tan"}, Floating, unary<Tan>);
  function({"asin", "arcsin"}, Floating, unary<Asin>);
  function({"acos", "arccos"}, Floating, unary<Acos>);
  function({"atan", "arctan"}, Floating, unary<Atan>);
  function({"sinh"}, Floating, unary<Sinh>);
  function({"cosh"}, Floating, unary<Cosh>);
  function({"tanh"}, Floating, tanh);
  function({"asinh", "arcsinh"}, Floating, unary<Asinh>);
  function({"acosh", "arccosh"}, Floating, unary<Acosh>);
  function({"atanh", "arctanh"}, Floating, unary<Atanh>);
  function({"erf", "special_erf"}, Floating, unary<Erf>);
  function({"erfc", "special_erfc"}, Floating, unary<Erfc>);
  function({"lgamma", "special_gammaln"}, Floating, unary<Lgamma>);
  function({"sigmoid", "special_expit"}, Floating, sigmoid);
  function({"sinc", "special_sinc"}, Floating, sinc);
  function({"deg2rad"}, Floating, [](Tensor x) { return x * (pi / 180); });
  function({"rad2deg"}, Floating, [](Tensor x) { return x * (180 / pi); });

  ops.add("atan2(Tensor self, Tensor other) -> Tensor", Floating, atan2);
  ops.add("arctan2(Tensor self, Tensor other) -> Tensor", Floating, atan2);
  ops.add("hypot(Tensor self, Tensor other) -> Tensor", Floating, hypot);
  ops.add("logaddexp(Tensor self, Tensor other) -> Tensor", Floating, logaddexp);
  ops.add("xlogy.Tensor(Tensor self, Tensor other) -> Tensor", Floating, xlogy);
  ops.add("logit(Tensor self, float? eps=None) -> Tensor", Floating, logit,
          "t(3, 19, low=0, high=1); eps=0.125");
}

}  // namespace wootz::ops
