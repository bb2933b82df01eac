// What the approximations are built from. Their coefficients come from tools/fit_approximations.py.
#pragma once

#include <initializer_list>
#include <limits>
#include <ranges>

#include "kernel/kernel_builder.h"

namespace wootz::math {

using Coefficients = std::initializer_list<double>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline bool is_float32(Reg x) { return x.dtype == DType::Float32; }
/// A constant that depends on the width of `x`.
inline Reg either(Reg x, double narrow, double wide) {
  return x.like(is_float32(x) ? narrow : wide);
}
inline int fraction_bits(Reg x) { return is_float32(x) ? 23 : 52; }
/// Adding it rounds a float to an integer, which then lies in the low bits.
inline double rounding_shift(Reg x) { return is_float32(x) ? 0x1.8p23 : 0x1.8p52; }

inline Reg bits_of(Reg x) {
  return x.builder->bitcast(x, is_float32(x) ? DType::Int32 : DType::Int64);
}
inline Reg from_bits(Reg bits) {
  return bits.builder->bitcast(bits, bits.dtype == DType::Int32 ? DType::Float32 : DType::Float64);
}
inline Reg magnitude(Reg x) { return x.builder->apply(ScalarOp::Abs, {x}); }
inline Reg negated(Reg x) { return x.builder->apply(ScalarOp::Neg, {x}); }
inline Reg root_of(Reg x) { return x.builder->apply(ScalarOp::Sqrt, {x}); }
inline Reg has_sign(Reg x) { return bits_of(x) < bits_of(x).like(0); }
inline Reg within(Reg x, Reg low, Reg high) { return at_least(at_most(x, high), low); }

/// `positive` with the sign of `x`.
inline Reg with_sign_of(Reg positive, Reg x) {
  return from_bits(bits_of(positive) | (bits_of(x) & bits_of(x.like(-0.0))));
}

/// Coefficients go from the constant term up. `scale` is a power of two, and so costs nothing.
inline Reg polynomial(Reg x, Coefficients coefficients, double scale = 1) {
  Reg sum;
  for (const double c : std::views::reverse(coefficients)) {
    sum = sum ? fma(sum, x, x.like(c * scale)) : x.like(c * scale);
  }
  return sum;
}

inline Reg polynomial(Reg x, Coefficients narrow, Coefficients wide) {
  return polynomial(x, is_float32(x) ? narrow : wide);
}

/// `usual`, but for the lanes that are `rare`, which call the C library.
inline Reg unless_rare(Reg usual, Reg rare, MathFunction function, Reg x, Reg y) {
  KernelBuilder& b = *x.builder;
  const Local result = b.local(usual, usual.width);
  b.branch(b.any_lane(rare),
           [&] { result.set(select(rare, b.call_math(function, x, y), result.get())); });
  return result.get();
}

/// A number of about twice the precision, as a sum. Its arithmetic needs fused multiply-adds.
struct Pair {
  Reg high;
  Reg low;
};

inline Pair constant_pair(Reg x, double high, double low) {
  const double narrow = static_cast<float>(high);
  return {either(x, narrow, high), either(x, high - narrow, low)};
}

inline Pair exact_product(Reg a, Reg b) {
  const Reg high = a * b;
  return {high, fma(a, b, negated(high))};
}

/// `larger` must be so in size, or zero.
inline Pair exact_sum(Reg larger, Reg smaller) {
  const Reg high = larger + smaller;
  return {high, larger - high + smaller};
}

inline Pair operator*(const Pair& a, Reg b) {
  const auto [high, low] = exact_product(a.high, b);
  return {high, fma(a.low, b, low)};
}

inline Pair operator*(const Pair& a, const Pair& b) {
  const auto [high, low] = a * b.high;
  return {high, fma(a.high, b.low, low)};
}

inline Pair add_smaller(const Pair& larger, const Pair& smaller) {
  const auto [high, low] = exact_sum(larger.high, smaller.high);
  return {high, low + (larger.low + smaller.low)};
}

}  // namespace wootz::math
