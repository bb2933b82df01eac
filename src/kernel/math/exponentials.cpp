#include "kernel/math/exponentials.h"

#include <cmath>
#include <numbers>

namespace wootz::math {
namespace {

// ln 2, split so that its first part times any exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
constexpr int kExponentBias = 127;
/// Past these, exp is 0 or infinite in float32.
constexpr double kLowestExpArgument = -104.5;
constexpr double kHighestExpArgument = 89;

/// The power of two whose biased exponent is in the low bits.
Reg power_of_two(Reg bits) { return from_bits(bits << (bits.dtype == DType::Int32 ? 23 : 52)); }

struct ReducedExp {
  Reg fraction;  // exp(x) is fraction * 2^n
  Reg exponent;  // its low bits hold n + bias
};

/// The fraction is about 2^`moved`.
ReducedExp reduce_exp(Reg x, int moved, int bias = kExponentBias) {
  const Reg shift = x.like(rounding_shift(x) + bias - moved);
  const Reg shifted = fma(x, x.like(std::numbers::log2e), shift);
  const Reg n = shifted - shift;
  const Reg r = fma(n, x.like(-kLn2Low), fma(n, x.like(-kLn2High), x));
  return {
      polynomial(r, {1, 1, 0.499999996, 0.166665772, 0.0416668536, 0.00836316214, 0.00139012937},
                 std::ldexp(1, moved)),
      bits_of(shifted)};
}

Reg exp32(Reg x) {
  const Reg bounded = within(x, x.like(kLowestExpArgument), x.like(kHighestExpArgument));
  // Two factors, because 2^n alone may be out of range where the result is not.
  const auto [fraction, exponent] = reduce_exp(bounded, 0, 2 * kExponentBias);
  const Reg half = exponent >> 1;
  return fraction * power_of_two(half) * power_of_two(exponent - half);
}

Reg expm1_32(Reg x) {
  const Reg series = x * polynomial(x, {1, 0.500000012, 0.166666655, 0.0416657959, 0.00833345217,
                                        0.00139819974, 0.000198756284});
  return select(magnitude(x) < x.like(0.5), series, exp32(x) - x.like(1));
}

/// `usual` holds only where `x` is positive and finite.
Reg logarithm_or_limit(Reg usual, Reg x) {
  const Reg not_positive = select(equal(x, x.like(0)), x.like(-kInfinity), x.like(kNan));
  return select(x > x.like(0), select(x < x.like(kInfinity), usual, x), not_positive);
}

/// log(x) is `exponent` ln 2 + `fraction` + `factor` `correction`.
struct ReducedLog {
  Reg exponent;
  Reg fraction;
  Reg factor;
  Reg correction;
};

ReducedLog reduce_log(Reg x) {
  const Reg tiny = x < x.like(std::numeric_limits<float>::min());
  const Reg bits = bits_of(select(tiny, x * x.like(0x1p24), x));
  // x = m * 2^e, with m between sqrt(1/2) and sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)).
  const Reg exponent = (bits - bits_of(x.like(std::numbers::sqrt2 / 2))) >> 23;
  const Reg f = from_bits(bits - (exponent << 23)) - x.like(1);
  const Reg e = x.builder->convert(exponent, x.dtype) - select(tiny, x.like(24), x.like(0));
  const Reg s = f / (f + x.like(2));
  const Reg square = s * s;
  const Reg correction = square * polynomial(square, {0.666666852, 0.399887461, 0.295811305}) - f;
  return {e, f, s, correction};
}

Reg log32(Reg x) {
  const auto [e, f, s, correction] = reduce_log(x);
  const Reg result = fma(e, x.like(kLn2High), fma(e, x.like(kLn2Low), fma(s, correction, f)));
  return logarithm_or_limit(result, x);
}

Reg log10_32(Reg x) {
  using std::numbers::ln2;
  using std::numbers::log10e;
  constexpr double kHigh = 0x1.344p-2;  // the first bits of log10(2)
  const auto [e, f, s, correction] = reduce_log(x);
  const Pair scale = constant_pair(x, log10e, 0);
  const Reg low =
      fma(s * correction, scale.high, fma(f, scale.low, e * x.like(ln2 * log10e - kHigh)));
  return logarithm_or_limit(fma(e, x.like(kHigh), fma(f, scale.high, low)), x);
}

Pair ln2_like(Reg x) { return constant_pair(x, std::numbers::ln2, 0x1.abc9e3b39803fp-56); }

/// (exp(r) - 1 - r) / r^2, up to ln(2) / 2 in size.
Reg exp_tail(Reg r) {
  return polynomial(
      r, {0.500000001, 0.166666667, 0.0416664646, 0.00833330999, 0.00139336872, 0.000198917776},
      {0.5, 0.16666666666666671, 0.041666666666666671, 0.0083333333333261116, 0.0013888888888882889,
       0.00019841269874903766, 2.4801587327845218e-05, 2.7557255294799347e-06,
       2.7557271174573491e-07, 2.5105260854637026e-08, 2.091560293746624e-09});
}

/// exp(x) * 2^`moved`, which may be finite where exp(x) is not. `x.low` may be left out.
Reg scaled_exp(const Pair& x, int moved) {
  const Reg bounded = within(x.high, either(x.high, -105, -746), either(x.high, 90, 711));
  const Reg one = bounded.like(1);
  const Reg shift = bounded.like(rounding_shift(bounded));
  const Reg n = fma(bounded, bounded.like(std::numbers::log2e), shift) - shift;
  const Pair ln2 = ln2_like(bounded);
  const Reg r = fma(negated(n), ln2.high, bounded);  // exact
  Reg rest = negated(n) * ln2.low;
  if (x.low) rest = rest + select(equal(bounded, x.high), x.low, r.like(0));
  const Pair linear = exact_sum(one, r);
  const Reg tail = fma(r * r, exp_tail(r), linear.low);
  const Reg fraction = linear.high + fma(rest, linear.high + tail, tail);
  // Two factors, because 2^n alone may be out of range where the result is not.
  const double biased = rounding_shift(r) + (is_float32(r) ? kExponentBias : 1023);
  const Reg half = fma(n, n.like(0.5), n.like(biased));
  const Reg other_half = n - (half - n.like(biased)) + n.like(biased + moved);
  return fraction * power_of_two(bits_of(half)) * power_of_two(bits_of(other_half));
}

/// For a positive, finite `x`. It is exact enough to be multiplied by any exponent.
Pair log_pair(Reg x) {
  KernelBuilder& b = *x.builder;
  const Reg tiny =
      x < either(x, std::numeric_limits<float>::min(), std::numeric_limits<double>::min());
  const Reg bits = bits_of(select(tiny, x * x.like(0x1p64), x));
  // As in reduce_log.
  const Reg exponent =
      (bits - bits_of(x.like(std::numbers::sqrt2 / 2))) & bits_of(x.like(-kInfinity));
  const Reg f = from_bits(bits - exponent) - x.like(1);
  const Reg e = b.convert(b.convert(exponent >> fraction_bits(x), DType::Int32), x.dtype) -
                select(tiny, x.like(64), x.like(0));
  const Pair divisor = exact_sum(x.like(2), f);
  const Reg inverse = x.like(1) / divisor.high;
  const Reg quotient = f * inverse;
  const Reg remainder =
      fma(negated(quotient), divisor.low, fma(negated(quotient), divisor.high, f));
  const Pair s{quotient, remainder * inverse};
  const Pair square = s * s;
  Pair factor = constant_pair(x, 2.0 / 3, 0x1.5555555555555p-55);
  factor.low = fma(square.high,
                   polynomial(square.high, {0.400000151, 0.285622362, 0.230482325},
                              {0.40000000000000002, 0.28571428571429364, 0.22222222221655907,
                               0.18181818335387601, 0.15384594963074136, 0.13334804663624336,
                               0.11706237148816367, 0.11723170160799117}),
                   factor.low);
  const Pair linear = add_smaller(ln2_like(x) * e, {s.high + s.high, s.low + s.low});
  const Pair sum = add_smaller(linear, square * s * factor);
  return exact_sum(sum.high, sum.low);
}

Reg log_times(Reg x, double high, double low) {
  const Pair product = log_pair(x) * constant_pair(x, high, low);
  return logarithm_or_limit(product.high + product.low, x);
}

/// Past it, 1 + x^2 is x^2.
Reg is_large(Reg x) { return x > either(x, 0x1p13, 0x1p28); }

/// log(1 + `usual`), or log(2 `x`) for a large `x`.
Reg log1p_or_log_of_twice(Reg usual, Reg x) {
  const Reg large = is_large(x);
  return log1p(select(large, x - x.like(1), usual)) +
         select(large, x.like(std::numbers::ln2), x.like(0));
}

}  // namespace

Reg exp(Reg x) { return is_float32(x) ? exp32(x) : scaled_exp({x}, 0); }
Reg exp(const Pair& x) { return scaled_exp(x, 0); }
Reg exp2(Reg x) { return exp(ln2_like(x) * x); }

Reg expm1(Reg x) {
  if (is_float32(x)) return expm1_32(x);
  const Reg series = x * fma(x, exp_tail(x), x.like(1));
  return select(magnitude(x) < x.like(std::numbers::ln2 / 2), series, exp(x) - x.like(1));
}

Reg log(Reg x) { return is_float32(x) ? log32(x) : logarithm_or_limit(log_pair(x).high, x); }
Reg log2(Reg x) { return log_times(x, std::numbers::log2e, 0x1.777d0ffda0d24p-56); }
Reg log10(Reg x) {
  return is_float32(x) ? log10_32(x) : log_times(x, std::numbers::log10e, 0x1.95355baaafad3p-57);
}

Reg log1p(Reg x) {
  const Reg u = x + x.like(1);
  const Reg logarithm = log(u);
  const Reg corrected = logarithm + (x - (u - x.like(1))) / u;  // what rounding 1 + x lost
  const Reg finite = magnitude(logarithm) < x.like(kInfinity);
  return select(equal(u, x.like(1)), x, select(finite, corrected, logarithm));
}

Reg pow(Reg x, Reg y) {
  const auto is_whole = [](Reg z) { return equal(z.builder->apply(ScalarOp::Trunc, {z}), z); };
  const Reg size = magnitude(x);
  const Reg one = x.like(1);
  Pair logarithm = log_pair(size);
  logarithm.high = logarithm_or_limit(logarithm.high, size);
  const Reg is_one = equal(y, y.like(0)) | equal(x, one) | (equal(size, one) & is_whole(y));
  const Reg power = select(is_one, one, exp(logarithm * y));
  const Reg is_odd = is_whole(y) & !is_whole(y * y.like(0.5));
  const Reg has_no_root = (x < x.like(0)) & (size < x.like(kInfinity)) & !is_whole(y);
  return select(has_no_root, x.like(kNan), select(is_odd, with_sign_of(power, x), power));
}

Reg sinh(Reg x) {
  const Reg a = magnitude(x);
  const Reg half = scaled_exp({a}, -1);
  const Reg series =
      fma(a * a * a,
          polynomial(a * a, {0.166666754, 0.00833176273, 0.000202588849},
                     {0.16666666666666666, 0.0083333333333332985, 0.00019841269841324198,
                      2.7557319191381816e-06, 2.5052117695907823e-08, 1.6057679623801638e-10,
                      7.7461785930188273e-13}),
          a);
  return with_sign_of(select(a < a.like(1), series, half - a.like(0.25) / half), x);
}

Reg cosh(Reg x) {
  const Reg half = scaled_exp({magnitude(x)}, -1);
  return half + x.like(0.25) / half;
}

Reg sigmoidal(Reg x, double saturation, Coefficients numerator, Coefficients denominator) {
  const Reg a = within(x, x.like(-saturation), x.like(saturation));
  const Reg square = a * a;
  return within(a * polynomial(square, numerator) / polynomial(square, denominator), x.like(-1),
                x.like(1));
}

Reg tanh(Reg x) {
  if (is_float32(x)) {
    return sigmoidal(x, 9.24, {1, 0.133797176, 0.0034940341, 2.05834739e-05, 1.33190625e-08},
                     {1, 0.467130328, 0.0258710715, 0.000328309209, 7.76201539e-07});
  }
  const Reg growth = expm1(at_most(magnitude(x + x), x.like(40)));
  return with_sign_of(growth / (growth + x.like(2)), x);
}

Reg asinh(Reg x) {
  const Reg a = magnitude(x);
  const Reg one = x.like(1);
  return with_sign_of(log1p_or_log_of_twice(a + a * a / (one + root_of(fma(a, a, one))), a), x);
}

Reg acosh(Reg x) {
  const Reg excess = x - x.like(1);
  const Reg result =
      log1p_or_log_of_twice(excess + root_of(fma(excess, excess, excess + excess)), x);
  return select(x < x.like(1), x.like(kNan), result);
}

Reg atanh(Reg x) {
  const Reg a = magnitude(x);
  return with_sign_of(x.like(0.5) * log1p((a + a) / (x.like(1) - a)), x);
}

Reg exp_of_nonpositive(Reg x) {
  const auto [fraction, exponent] = reduce_exp(at_least(x, x.like(kLowestExpArgument)), -63);
  return fraction * power_of_two(exponent);
}

Reg one_plus_exp(Reg x) {
  // What is lost below the normal range would vanish in the sum.
  const auto [fraction, exponent] =
      reduce_exp(within(x, x.like(-87), x.like(kHighestExpArgument)), 1);
  return fma(fraction, power_of_two(exponent), x.like(1));
}

Reg attention_weight(Reg x) {
  // At the bound the biased exponent is 0, which makes the scale, and so the result, 0.
  const Reg bounded = at_least(x, x.like(-88));
  const Reg log2e = x.like(std::numbers::log2e);
  const Reg shift = x.like(rounding_shift(x) + kExponentBias);
  const Reg shifted = fma(bounded, log2e, shift);
  const Reg fraction =
      polynomial(fma(bounded, log2e, shift - shifted),
                 {1, 0.693147144, 0.240223513, 0.0555050021, 0.00966624542, 0.00133335382});
  return fraction * power_of_two(bits_of(shifted));
}

}  // namespace wootz::math
