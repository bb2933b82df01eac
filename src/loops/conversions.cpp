#include "loops/conversions.h"

namespace wootz {
namespace {

Reg as_float(Reg bits) { return bits.builder->bitcast(bits, DType::Float32); }
Reg as_bits(Reg x) { return x.builder->bitcast(x, DType::Int32); }

Reg widen(Reg half) {
  KernelBuilder& b = *half.builder;
  const Reg bits = b.convert(b.bitcast(half, DType::UInt16), DType::Int32);
  if (half.dtype == DType::BFloat16) return as_float(bits << 16);

  const Reg size = bits & bits.like(0x7fff);
  const Reg rebias = bits.like((127 - 15) << 23);
  const Reg normal = (size << 13) + rebias;
  const Reg subnormal =
      as_bits(b.convert(size, DType::Float32) * b.constant(DType::Float32, 0x1p-24));
  const Reg positive = select(size < bits.like(0x400), subnormal,
                              select(size < bits.like(0x7c00), normal, normal + rebias));
  return as_float(positive | ((bits ^ size) << 16));
}

/// Drops the low `count` bits, rounding to nearest even.
Reg round_off(Reg bits, int count) {
  return (bits + bits.like((1 << (count - 1)) - 1) + ((bits >> count) & bits.like(1))) >> count;
}

Reg narrow(Reg x, DType dtype) {
  KernelBuilder& b = *x.builder;
  const Reg bits = as_bits(x);
  Reg half;
  if (dtype == DType::BFloat16) {
    half = select(is_nan(x), bits.like(0x7fc0), round_off(bits, 16));
  } else {
    const Reg size = b.apply(ScalarOp::Abs, {x});
    // Adding one half lines the last bit of the sum up with that of a float16 subnormal.
    const Reg subnormal = as_bits(size + x.like(0.5)) - as_bits(x.like(0.5));
    const Reg normal = round_off(as_bits(size) - bits.like((127 - 15) << 23), 13);
    const Reg not_finite = select(is_nan(x), bits.like(0x7e00), bits.like(0x7c00));
    half = select(size < x.like(0x1p-14), subnormal,
                  select(size < x.like(0x1p16), normal, not_finite)) |
           ((bits >> 16) & bits.like(0x8000));
  }
  return b.bitcast(b.convert(half, DType::UInt16), dtype);
}

}  // namespace

Reg cast(Reg x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (is_half(x.dtype)) x = widen(x);
  return is_half(dtype) ? narrow(x.builder->convert(x, DType::Float32), dtype)
                        : x.builder->convert(x, dtype);
}

Reg make_constant(KernelBuilder& b, DType dtype, Scalar value) {
  return cast(b.constant(is_half(dtype) ? DType::Float32 : dtype, value), dtype);
}

}  // namespace wootz
