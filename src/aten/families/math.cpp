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
  ops.all_with(Trait::Elementwise, Trait::ShowsDefaultDType);
  const auto function = [&](std::initializer_list<std::string_view> names, Compute compute,
                            Tensor (*lowering)(Tensor), Complex form = Complex::Refused) {
    for (const std::string_view name : names) {
      ops.add(format("{}(Tensor self) -> Tensor", name), compute, lowering).with(form);
    }
  };
  function({"floor"}, AsGiven, rounded<Floor>);
  function({"ceil"}, AsGiven, rounded<Ceil>);
  function({"trunc", "fix"}, AsGiven, rounded<Trunc>);
  function({"round"}, AsGiven, rounded<Round>);
  function({"frac"}, Promoted, [](Tensor x) { return x - apply(Trunc, x); });
  ops.add("round.decimals(Tensor self, *, int decimals) -> Tensor", Promoted, round_to_decimals,
          "decimals=1; decimals=-1");

  function({"sqrt"}, Floating, sqrt, Complex::AsWritten);
  function({"rsqrt"}, Floating, rsqrt, Complex::AsWritten);
  function({"exp"}, Floating, exp, Complex::AsWritten);
  function({"exp2", "special_exp2"}, Floating, unary<Exp2>, Complex::AsWritten);
  function({"expm1", "special_expm1"}, Floating, unary<Expm1>, Complex::AsWritten);
  function({"log"}, Floating, log, Complex::AsWritten);
  function({"log2"}, Floating, unary<Log2>, Complex::AsWritten);
  function({"log10"}, Floating, unary<Log10>, Complex::AsWritten);
  function({"log1p", "special_log1p"}, Floating, log1p, Complex::AsWritten);
  function({"sin"}, Floating, unary<Sin>, Complex::AsWritten);
  function({"cos"}, Floating, unary<Cos>, Complex::AsWritten);
  function({"tan"}, Floating, unary<Tan>, Complex::AsWritten);
  function({"asin", "arcsin"}, Floating, unary<Asin>, Complex::AsWritten);
  function({"acos", "arccos"}, Floating, unary<Acos>, Complex::AsWritten);
  function({"atan", "arctan"}, Floating, unary<Atan>, Complex::AsWritten);
  function({"sinh"}, Floating, unary<Sinh>, Complex::AsWritten);
  function({"cosh"}, Floating, unary<Cosh>, Complex::AsWritten);
  function({"tanh"}, Floating, tanh, Complex::AsWritten);
  function({"asinh", "arcsinh"}, Floating, unary<Asinh>, Complex::AsWritten);
  function({"acosh", "arccosh"}, Floating, unary<Acosh>, Complex::AsWritten);
  function({"atanh", "arctanh"}, Floating, unary<Atanh>, Complex::AsWritten);
  function({"erf", "special_erf"}, Floating, unary<Erf>);
  function({"erfc", "special_erfc"}, Floating, unary<Erfc>);
  function({"lgamma", "special_gammaln"}, Floating, unary<Lgamma>);
  function({"sigmoid", "special_expit"}, Floating, sigmoid, Complex::AsWritten);
  function({"sinc", "special_sinc"}, Floating, sinc, Complex::AsWritten);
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
