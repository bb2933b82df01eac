// Sums, products, quotients, powers and bounds of elements.
#include "aten/families/families.h"

namespace wootz::ops {
namespace {

Tensor scaled_sum(ScalarOp op, Tensor a, Tensor b, Tensor alpha) {
  if (alpha.is_constant(1)) return apply(op, a, b);
  const DType dtype = result_type({a, b});
  const auto operand = [&](Tensor x) { return x.to(dtype).widened(); };
  return apply(op, operand(a), operand(b) * operand(alpha)).to(dtype);
}

Tensor add(Tensor a, Tensor b, Tensor alpha) { return scaled_sum(ScalarOp::Add, a, b, alpha); }
Tensor sub(Tensor a, Tensor b, Tensor alpha) { return scaled_sum(ScalarOp::Sub, a, b, alpha); }
Tensor rsub(Tensor a, Tensor b, Tensor alpha) { return sub(b, a, alpha); }
Tensor mul(Tensor a, Tensor b) { return a * b; }

Tensor true_divide(Tensor a, Tensor b) {
  return is_inexact(result_type({a, b})) ? a / b : a.to(default_dtype()) / b;
}

Tensor divide(Tensor a, Tensor b, std::optional<std::string_view> rounding) {
  if (!rounding) return true_divide(a, b);
  if (*rounding == "floor") return floor_divide(a, b);
  require(*rounding == "trunc", "the rounding mode must be 'trunc', 'floor' or None");
  const Tensor quotient = a / b;
  return is_floating(quotient.dtype()) ? apply(ScalarOp::Trunc, quotient) : quotient;
}

Tensor fmod(Tensor a, Tensor b) { return a % b; }

Tensor sign(Tensor x) {
  if (is_complex(x.dtype())) {
    const Tensor length = abs(x);
    return where(length == 0, 0, Tensor::complex(x.real() / length, x.imag() / length));
  }
  return x.dtype() == DType::Bool ? x : (x > 0).to(x.dtype()) - (x < 0).to(x.dtype());
}

Tensor clamp_between(Tensor x, MaybeTensor low, MaybeTensor high) {
  require(low || high, "at least one bound is needed");
  if (low) x = maximum(x, *low);
  return high ? minimum(x, *high) : x;
}

/// Starts from the nearer end, so that a weight of 1 gives `end` exactly.
Tensor lerp(Tensor start, Tensor end, Tensor weight) {
  weight = weight.to(start.dtype());
  const Tensor span = end - start;
  return where(abs(weight) < 0.5, start + weight * span, end - span * (1 - weight));
}

Tensor nan_to_num(Tensor x, MaybeTensor nan, MaybeTensor positive, MaybeTensor negative) {
  if (!is_floating(x.dtype())) return x;
  const double most = largest(x.dtype());
  return where(is_nan(x), nan.value_or(0),
               where(x == kInfinity, positive.value_or(most),
                     where(x == -kInfinity, negative.value_or(-most), x)));
}

}  // namespace

void declare_arithmetic(Family& ops) {
  using enum Compute;
  ops.all_with(Trait::Elementwise, Trait::ShowsDefaultDType);
  ops.add("add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", add,
          "; alpha=3; t(4, 1, 5), t(3, 1); other=2; other=0.25; other=t()")
      .with(Complex::AsWritten);
  ops.add("add.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor", add,
          "; other=-1.5, alpha=2")
      .with(Complex::AsWritten);
  ops.add("sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", sub, "; alpha=3")
      .with(Complex::AsWritten);
  ops.add("sub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor", sub)
      .with(Complex::AsWritten);
  ops.add("subtract.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", sub)
      .with(Complex::AsWritten);
  ops.add("rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", rsub, "; alpha=3")
      .with(Complex::AsWritten);
  ops.add("rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor", rsub, "; other=0.5")
      .with(Complex::AsWritten);
  ops.add("mul.Tensor(Tensor self, Tensor other) -> Tensor", mul,
          "; other=0.1; other=index(100, 19); other=mask(3, 19)")
      .with(Complex::AsWritten);
  ops.add("mul.Scalar(Tensor self, Scalar other) -> Tensor", mul).with(Complex::AsWritten);
  ops.add("multiply.Tensor(Tensor self, Tensor other) -> Tensor", mul).with(Complex::AsWritten);
  ops.add("multiply.Scalar(Tensor self, Scalar other) -> Tensor", mul).with(Complex::AsWritten);
  ops.add("div.Tensor(Tensor self, Tensor other) -> Tensor", true_divide, "; other=3")
      .with(Complex::AsWritten);
  ops.add("div.Scalar(Tensor self, Scalar other) -> Tensor", true_divide).with(Complex::AsWritten);
  ops.add("divide.Tensor(Tensor self, Tensor other) -> Tensor", true_divide)
      .with(Complex::AsWritten);
  ops.add("true_divide.Tensor(Tensor self, Tensor other) -> Tensor", true_divide)
      .with(Complex::AsWritten);
  ops.add("true_divide.Scalar(Tensor self, Scalar other) -> Tensor", true_divide)
      .with(Complex::AsWritten);
  ops.add("div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor", Promoted,
          divide,
          "other=nonzero(19), rounding_mode='floor'; other=nonzero(19), rounding_mode='trunc'; "
          "rounding_mode=None")
      .with(Complex::AsWritten);
  ops.add("div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor", Promoted,
          divide, "rounding_mode='floor'; rounding_mode='trunc'")
      .with(Complex::AsWritten);
  ops.add("floor_divide(Tensor self, Tensor other) -> Tensor", Promoted, floor_divide,
          "other=nonzero(19); ; other=-3");
  ops.add("floor_divide.Scalar(Tensor self, Scalar other) -> Tensor", Promoted, floor_divide);
  ops.add("remainder.Tensor(Tensor self, Tensor other) -> Tensor", Promoted, remainder,
          "other=nonzero(19); ");
  ops.add("remainder.Scalar(Tensor self, Scalar other) -> Tensor", Promoted, remainder,
          "; other=-3");
  ops.add("remainder.Scalar_Tensor(Scalar self, Tensor other) -> Tensor", Promoted, remainder,
          "7, nonzero(19)");
  ops.add("fmod.Tensor(Tensor self, Tensor other) -> Tensor", fmod, "other=nonzero(19); ");
  ops.add("fmod.Scalar(Tensor self, Scalar other) -> Tensor", fmod);
  ops.add("pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor", Promoted, power)
      .with(Complex::AsWritten);
  ops.add("pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor", Promoted, power,
          "exponent=0; exponent=1; exponent=2; exponent=3; exponent=5; exponent=0.5; "
          "exponent=-0.5; exponent=-1; exponent=-2; exponent=1.75")
      .with(Complex::AsWritten);
  ops.add("pow.Scalar(Scalar self, Tensor exponent) -> Tensor", Promoted, power, "; self=10000.0")
      .with(Complex::AsWritten);

  ops.add("neg(Tensor self) -> Tensor", [](Tensor x) { return -x; }).with(Complex::AsWritten);
  ops.add("negative(Tensor self) -> Tensor", [](Tensor x) { return -x; }).with(Complex::AsWritten);
  ops.add("abs(Tensor self) -> Tensor", abs).with(Complex::AsWritten);
  ops.add("absolute(Tensor self) -> Tensor", abs).with(Complex::AsWritten);
  ops.add("sign(Tensor self) -> Tensor", sign);
  ops.add("sgn(Tensor self) -> Tensor", sign).with(Complex::AsWritten);
  ops.add("square(Tensor self) -> Tensor", [](Tensor x) { return power(x, 2); })
      .with(Complex::AsWritten);
  ops.add("reciprocal(Tensor self) -> Tensor", Floating, [](Tensor x) { return 1 / x; })
      .with(Complex::AsWritten);
  ops.add("copysign.Tensor(Tensor self, Tensor other) -> Tensor", Floating, copy_sign);
  ops.add("copysign.Scalar(Tensor self, Scalar other) -> Tensor", Floating, copy_sign, "other=-1");

  ops.add("maximum(Tensor self, Tensor other) -> Tensor", maximum);
  ops.add("minimum(Tensor self, Tensor other) -> Tensor", minimum);
  ops.add("max.other(Tensor self, Tensor other) -> Tensor", maximum);
  ops.add("min.other(Tensor self, Tensor other) -> Tensor", minimum);
  ops.add("fmax(Tensor self, Tensor other) -> Tensor",
          [](Tensor a, Tensor b) { return where(is_nan(b) | (a >= b), a, b); });
  ops.add("fmin(Tensor self, Tensor other) -> Tensor",
          [](Tensor a, Tensor b) { return where(is_nan(b) | (a <= b), a, b); });
  ops.add("clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor", Promoted,
          clamp_between, "min=1; max=0.5; min=1, max=3; min=3, max=1");
  ops.add("clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor", Promoted,
          clamp_between, "min=t(19), max=t(3, 1)");
  ops.add("clip(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor", Promoted,
          clamp_between, "min=1, max=3");
  ops.add("clip.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor", Promoted,
          clamp_between, "min=t(19)");
  ops.add("clamp_min(Tensor self, Scalar min) -> Tensor", maximum);
  ops.add("clamp_min.Tensor(Tensor self, Tensor min) -> Tensor", maximum);
  ops.add("clamp_max(Tensor self, Scalar max) -> Tensor", minimum);
  ops.add("clamp_max.Tensor(Tensor self, Tensor max) -> Tensor", minimum);
  ops.add(
         "nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> "
         "Tensor",
         nan_to_num, "; nan=1.0, posinf=2.0, neginf=-3.0")
      .with(Complex::ByParts);

  ops.add("lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor", Promoted, lerp,
          "weight=0.25; weight=0.75")
      .with(Complex::AsWritten);
  ops.add("lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor", Promoted, lerp,
          "t(3, 19), t(19), t(3, 1)")
      .with(Complex::AsWritten);
  ops.add(
         "addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
         Promoted, [](Tensor x, Tensor a, Tensor b, Tensor value) { return x + value * a * b; },
         "value=2")
      .with(Complex::AsWritten);
  ops.add(
         "addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
         Promoted, [](Tensor x, Tensor a, Tensor b, Tensor value) { return x + value * a / b; },
         "value=2")
      .with(Complex::AsWritten);
}

}  // namespace wootz::ops
