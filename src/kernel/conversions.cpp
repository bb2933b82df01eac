#include "kernel/conversions.h"

#include <cmath>

#include "base/small_float.h"

namespace wootz {
namespace {

using enum SmallFloat::Specials;

constexpr int kNanBits = 0x7fc00000;

bool is_small_float(DType dtype) { return is_half(dtype) || is_float8(dtype); }

/// Not for bfloat16 and float8_e8m0fnu, which have float32's own exponents.
SmallFloat format_of(DType dtype) {
  switch (dtype) {
    case DType::Float8E4M3FN: return kFloat8E4M3FN;
    case DType::Float8E4M3FNUZ: return kFloat8E4M3FNUZ;
    case DType::Float8E5M2: return kFloat8E5M2;
    case DType::Float8E5M2FNUZ: return kFloat8E5M2FNUZ;
    default: return kFloat16;
  }
}

DType bits_type(DType dtype) { return is_half(dtype) ? DType::UInt16 : DType::UInt8; }

Reg as_float(Reg bits) { return bits.builder->bitcast(bits, DType::Float32); }
Reg as_bits(Reg x) { return x.builder->bitcast(x, DType::Int32); }

/// `value`, or `nan` for the one code that is NaN in a format without infinities.
Reg unless_nan(Reg code, const SmallFloat& format, int nan, Reg value) {
  if (format.specials == Ieee) return value;
  const Reg sign = code.like(format.sign_bit());
  const Reg all_ones = code.like(2 * format.sign_bit() - 1);
  return select(format.specials == NanIsAllOnes ? equal(code | sign, all_ones) : equal(code, sign),
                value.like(nan), value);
}

Reg decode(Reg bits, const SmallFloat& format) {
  KernelBuilder& b = *bits.builder;
  const int mantissa = format.mantissa_bits;
  const Reg size = bits & bits.like(format.sign_bit() - 1);
  const Reg rebias = bits.like((127 - format.bias) << 23);
  Reg normal = (size << (23 - mantissa)) + rebias;
  if (format.specials == Ieee) {
    normal = select(size < bits.like(format.top_exponent()), normal, normal + rebias);
  }
  const Reg unit = b.constant(DType::Float32, std::ldexp(1.0, 1 - format.bias - mantissa));
  const Reg positive = select(size < bits.like(1 << mantissa),
                              as_bits(b.convert(size, DType::Float32) * unit), normal);
  const Reg sign = (bits ^ size) << (31 - format.exponent_bits - mantissa);
  return as_float(unless_nan(bits, format, kNanBits, positive | sign));
}

/// Every target with fused multiply-adds also converts float16, in which most float8 types fit.
Reg decode_as_float16(Reg code, const SmallFloat& format) {
  KernelBuilder& b = *code.builder;
  Reg half = b.convert(code, DType::UInt16);
  if (code.dtype == DType::UInt8) {
    const Reg size = half & half.like(0x7f);
    half = unless_nan(half, format, 0x7e00,
                      (size << (10 - format.mantissa_bits)) | ((half ^ size) << 8));
  }
  const Reg x = b.convert(b.bitcast(half, DType::Float16), DType::Float32);
  return format.bias == kFloat16.bias ? x : x * x.like(1 << (kFloat16.bias - format.bias));
}

Reg widen(Reg x) {
  KernelBuilder& b = *x.builder;
  const Reg code = b.bitcast(x, bits_type(x.dtype));
  const Reg bits = b.convert(code, DType::Int32);
  if (x.dtype == DType::BFloat16) return as_float(bits << 16);
  if (x.dtype == DType::Float8E8M0FNU) {
    // At both ends, the first bit of a mantissa makes it right: 2^-127, and NaN.
    const Reg is_end = equal(bits, bits.like(0)) | equal(bits, bits.like(0xff));
    return as_float((bits << 23) | select(is_end, bits.like(1 << 22), bits.like(0)));
  }
  const SmallFloat format = format_of(x.dtype);
  return b.target().converts_from_float16() && format.bias <= kFloat16.bias
             ? decode_as_float16(code, format)
             : decode(bits, format);
}

/// Drops the low `count` bits, rounding to nearest even.
Reg round_off(Reg bits, int count) {
  return (bits + bits.like((1 << (count - 1)) - 1) + ((bits >> count) & bits.like(1))) >> count;
}

Reg encode(Reg x, const SmallFloat& format) {
  KernelBuilder& b = *x.builder;
  const Reg bits = as_bits(x);
  const int mantissa = format.mantissa_bits;
  const Reg size = b.apply(ScalarOp::Abs, {x});
  // Adding this lines the last bit of the sum up with that of a subnormal.
  const Reg shift = x.like(std::ldexp(1.0, 24 - format.bias - mantissa));
  const Reg magnitude = select(
      size < x.like(std::ldexp(1.0, 1 - format.bias)), as_bits(size + shift) - as_bits(shift),
      round_off(as_bits(size) - bits.like((127 - format.bias) << 23), 23 - mantissa));
  const Reg sign_bit = bits.like(format.sign_bit());
  const Reg sign = (bits >> (31 - format.exponent_bits - mantissa)) & sign_bit;
  if (format.specials == NanIsNegativeZero) {
    const Reg code = select(equal(magnitude, bits.like(0)), magnitude, magnitude | sign);
    return select(magnitude < sign_bit, code, sign_bit);
  }
  // Without an infinity, PyTorch gives the largest number.
  const uint32_t limit = format.specials == Ieee ? format.top_exponent() : format.sign_bit() - 2;
  const uint32_t nan = limit | (format.specials == Ieee ? 1U << (mantissa - 1) : 1U);
  return select(is_nan(x), bits.like(nan), b.apply(ScalarOp::Min, {magnitude, bits.like(limit)})) |
         sign;
}

Reg encode_power_of_two(Reg x) {
  const Reg size = as_bits(x) & as_bits(x).like(INT32_MAX);
  const Reg half = size.like(1 << 22);
  // Ties go up, but for that of 2^-127 itself, which is the lowest code.
  return select(size < size.like(0xff << 23), select(size <= half, size, size + half) >> 23,
                size.like(0xff));
}

Reg narrow(Reg x, DType dtype) {
  KernelBuilder& b = *x.builder;
  if (dtype == DType::Float16 && b.target().converts_to_float16()) return b.convert(x, dtype);
  Reg code;
  if (dtype == DType::BFloat16) {
    const Reg bits = as_bits(x);
    code = select(is_nan(x), bits.like(kNanBits >> 16), round_off(bits, 16));
  } else {
    code = dtype == DType::Float8E8M0FNU ? encode_power_of_two(x) : encode(x, format_of(dtype));
  }
  return b.bitcast(b.convert(code, bits_type(dtype)), dtype);
}

}  // namespace

Reg cast(Reg x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (is_small_float(x.dtype)) x = widen(x);
  return is_small_float(dtype) ? narrow(x.builder->convert(x, DType::Float32), dtype)
                               : x.builder->convert(x, dtype);
}

Reg float4_in_halves(Reg codes) {
  KernelBuilder& b = *codes.builder;
  constexpr int kZero = 7;
  const auto within = [&](int distance) {
    const Reg raised = b.apply(ScalarOp::Max, {codes, codes.like(kZero - distance)});
    return b.apply(ScalarOp::Min, {raised, codes.like(kZero + distance)});
  };
  // The numbers are 1 apart up to four codes from zero, then 2 apart, and the last is 4 further.
  const Reg steeper = codes + codes - within(6);
  return steeper + steeper - within(4) - codes.like(kZero);
}

Reg make_constant(KernelBuilder& b, DType dtype, Scalar value) {
  return cast(b.constant(is_small_float(dtype) ? DType::Float32 : dtype, value), dtype);
}

}  // namespace wootz
