// Elementwise operators on the parts of numbers: their exponents, last places and divisors.
#include <numbers>

#include "aten/families/families.h"
#include "tensor/element_loop.h"

namespace wootz::ops {
namespace {

Tensor reinterpreted(Tensor x, DType dtype) { return x.wrap(x.graph().bitcast(x.value(), dtype)); }

Tensor next_after(Tensor from, Tensor towards) {
  const DType dtype = result_type({from, towards});
  require(is_floating(dtype), "the dtype must be a floating one");
  const Shape shape = broadcast_shapes({from, towards});
  from = full(from.graph(), dtype, shape, from);
  towards = full_like(from, towards);
  const DType bits = is_half(dtype)            ? DType::Int16
                     : dtype == DType::Float32 ? DType::Int32
                                               : DType::Int64;
  // The bits of a magnitude count its places from zero.
  const Tensor place = reinterpreted(abs(from), bits);
  const Tensor is_outwards = (from == 0) | ((from < towards) == (from > 0));
  const Tensor next = copy_sign(reinterpreted(where(is_outwards, place + 1, place - 1), dtype),
                                where(from == 0, towards, from));
  return where(is_nan(from) | is_nan(towards), kNaN, where(from == towards, towards, next));
}

Tensors frexp(Tensor x) {
  require(is_floating(x.dtype()), "the dtype must be a floating one");
  constexpr int kFractionBits = 52;
  constexpr int kBias = 1022;
  const Tensor wide = x.to(DType::Float64);
  const Tensor is_subnormal = abs(wide) < 0x1p-1022;
  const Tensor bits = reinterpreted(where(is_subnormal, wide * 0x1p64, wide), DType::Int64);
  const Tensor exponent = (apply(ScalarOp::ShiftRight, bits, kFractionBits) & 0x7ff) - kBias;
  const Tensor mantissa =
      reinterpreted(bits - apply(ScalarOp::ShiftLeft, exponent, kFractionBits), DType::Float64);
  const Tensor has_exponent = (wide != 0) & (abs(wide) < kInfinity);
  return {where(has_exponent, mantissa.to(x.dtype()), x),
          where(has_exponent, exponent - where(is_subnormal, 64, 0), 0).to(DType::Int32)};
}

Tensor ldexp(Tensor x, Tensor exponent) {
  if (is_floating(exponent.dtype()) || !is_floating(x.dtype()))
    return x * apply(ScalarOp::Exp2, exponent.to(floating(result_type({x, exponent}))));
  // In three steps, since the power alone may lie out of range where the product does not.
  const Tensor whole = clamp(exponent.to(DType::Int64), -3000, 3000);
  const auto two_to = [](Tensor n) { return apply(ScalarOp::Exp2, n.to(DType::Float64)); };
  const Tensor third = two_to(whole / 3);
  return (x.to(DType::Float64) * two_to(whole % 3) * third * third * third).to(x.dtype());
}

Tensor float_power(Tensor base, Tensor exponent) {
  return exponent.is_constant(2)
             ? power(base.to(DType::Float64), 2)
             : apply(ScalarOp::Pow, base.to(DType::Float64), exponent.to(DType::Float64));
}

Tensor logaddexp2(Tensor a, Tensor b) {
  const Tensor rest = log1p(apply(ScalarOp::Exp2, -abs(a - b))) * std::numbers::log2e;
  return where((a == b) & (abs(a) == kInfinity), a, maximum(a, b) + rest);
}

/// Euclid's method, whose steps number less than 1.5 for each bit.
Tensor gcd(Tensor a, Tensor b) {
  const DType dtype = result_type({a, b});
  require(is_integer(dtype), "the dtype must be an integer one");
  ElementLoop loop({a, b});
  const Tensor first_dividend = abs(loop[0].to(dtype));
  const Tensor dividend = loop.carry(first_dividend);
  const Tensor first_divisor = abs(loop[1].to(dtype));
  loop.start_only_if(first_divisor != 0, first_dividend);
  const Tensor divisor = loop.carry(first_divisor);
  const Tensor rest = dividend % divisor;
  loop.set_next(dividend, divisor);
  loop.set_next(divisor, rest);
  return loop.finish(divisor, rest != 0, size_in_bits(dtype) * 3 / 2);
}

Tensor lcm(Tensor a, Tensor b) {
  const Tensor divisor = gcd(a, b);
  const Tensor share = a / where(divisor == 0, 1, divisor);
  // Eager multiplies narrow integers as C does, in 32 bits.
  return abs(share.to(promote(share.dtype(), DType::Int32)) * b).to(divisor.dtype());
}

}  // namespace

void declare_numerics(Family& ops) {
  using enum Compute;
  ops.all_with(Trait::Elementwise, Trait::ShowsDefaultDType);
  ops.add("nextafter(Tensor self, Tensor other) -> Tensor", next_after);
  ops.add("frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)", frexp);
  ops.add("ldexp.Tensor(Tensor self, Tensor other) -> Tensor", ldexp,
          "t(3, 19), t(19); other=index(600, 19) - 300");
  ops.add("float_power.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor", float_power)
      .without(Trait::ShowsDefaultDType);
  ops.add("float_power.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor", float_power)
      .without(Trait::ShowsDefaultDType);
  ops.add("float_power.Scalar(Scalar self, Tensor exponent) -> Tensor", float_power)
      .without(Trait::ShowsDefaultDType);
  ops.add("logaddexp2(Tensor self, Tensor other) -> Tensor", Floating, logaddexp2);
  ops.add("heaviside(Tensor self, Tensor values) -> Tensor",
          [](Tensor x, Tensor at_zero) { return where(x == 0, at_zero, x > 0); });
  ops.add("gcd(Tensor self, Tensor other) -> Tensor", gcd, "; t(3, 19, low=-99, high=99)");
  ops.add("lcm(Tensor self, Tensor other) -> Tensor", lcm, "; t(3, 19, low=-99, high=99)");
}

}  // namespace wootz::ops
