// The coefficients come from tools/fit_approximations.py.
#include "kernel/vector_math.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <numbers>
#include <ranges>

#include "base/error.h"

namespace wootz {
namespace {

using Coefficients = std::initializer_list<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// ln 2, split so that its first part times any exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// Coefficients go from the constant term up. `scale` is a power of two, and so costs nothing.
Reg polynomial(Reg x, Coefficients coefficients, double scale = 1) {
  Reg sum;
  for (const double c : std::views::reverse(coefficients)) {
    sum = sum ? fma(sum, x, x.like(c * scale)) : x.like(c * scale);
  }
  return sum;
}

Reg bits_of(Reg x) {
  return x.builder->bitcast(x, x.dtype == DType::Float32 ? DType::Int32 : DType::Int64);
}
Reg as_float32(Reg bits) { return bits.builder->bitcast(bits, DType::Float32); }
Reg magnitude(Reg x) { return x.builder->apply(ScalarOp::Abs, {x}); }

/// `positive` with the sign of `x`.
Reg with_sign_of(Reg positive, Reg x) {
  return x.builder->bitcast(bits_of(positive) | (bits_of(x) & bits_of(x.like(-0.0))), x.dtype);
}

/// Adding it rounds a float32 to an integer, which then lies in the low bits.
constexpr double kRoundingShift = 0x1.8p23;
constexpr int kExponentBias = 127;
/// Past these, exp is 0 or infinite in float32.
constexpr double kLowestExpArgument = -104.5;
constexpr double kHighestExpArgument = 89;

/// The power of two whose biased exponent is in the low bits.
Reg power_of_two(Reg bits) { return as_float32(bits << 23); }

struct ReducedExp {
  Reg fraction;  // exp(x) is fraction * 2^n
  Reg exponent;  // its low bits hold n + bias
};

/// The fraction is about 2^`moved`.
ReducedExp reduce_exp(Reg x, int moved, int bias = kExponentBias) {
  const Reg shift = x.like(kRoundingShift + bias - moved);
  const Reg shifted = fma(x, x.like(std::numbers::log2e), shift);
  const Reg n = shifted - shift;
  const Reg r = fma(n, x.like(-kLn2Low), fma(n, x.like(-kLn2High), x));
  return {
      polynomial(r, {1, 1, 0.499999996, 0.166665772, 0.0416668536, 0.00836316214, 0.00139012937},
                 std::ldexp(1, moved)),
      bits_of(shifted)};
}

Reg exp32(Reg x) {
  const Reg bounded = at_least(at_most(x, x.like(kHighestExpArgument)), x.like(kLowestExpArgument));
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

Reg log32(Reg x) {
  const Reg tiny = x < x.like(std::numeric_limits<float>::min());
  const Reg bits = bits_of(select(tiny, x * x.like(0x1p24), x));
  // x = m * 2^e, with m between sqrt(1/2) and sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)).
  const Reg exponent = (bits - bits_of(x.like(std::numbers::sqrt2 / 2))) >> 23;
  const Reg f = as_float32(bits - (exponent << 23)) - x.like(1);
  const Reg e = x.builder->convert(exponent, x.dtype) - select(tiny, x.like(24), x.like(0));
  const Reg s = f / (f + x.like(2));
  const Reg square = s * s;
  const Reg correction = square * polynomial(square, {0.666666852, 0.399887461, 0.295811305}) - f;
  const Reg result = fma(e, x.like(kLn2High), fma(e, x.like(kLn2Low), fma(s, correction, f)));
  const Reg not_positive = select(equal(x, x.like(0)), x.like(-kInfinity),
                                  x.like(std::numeric_limits<double>::quiet_NaN()));
  return select(x > x.like(0), select(x < x.like(kInfinity), result, x), not_positive);
}

Reg log1p_32(Reg x) {
  const Reg u = x + x.like(1);
  const Reg logarithm = log32(u);
  const Reg corrected = logarithm + (x - (u - x.like(1))) / u;  // what rounding 1 + x lost
  const Reg finite = magnitude(logarithm) < x.like(kInfinity);
  return select(equal(u, x.like(1)), x, select(finite, corrected, logarithm));
}

Reg sin_or_cos32(Reg x, MathFunction function) {
  KernelBuilder& b = *x.builder;
  // Reduced in float64, by a pi/2 whose first part has 33 bits: exact for quotients below 2^20.
  constexpr double kHalfPiHigh = 0x1.921fb544p0;
  constexpr double kHalfPiLow = 0x1.0b4611a626331p-34;
  const Reg shifted = fma(x, x.like(2 / std::numbers::pi), x.like(kRoundingShift));
  const Reg n = b.convert(shifted - x.like(kRoundingShift), DType::Float64);
  const Reg r = b.convert(
      b.convert(x, DType::Float64) - n * n.like(kHalfPiHigh) - n * n.like(kHalfPiLow), x.dtype);
  const Reg square = r * r;
  const Reg sine = r * polynomial(square, {1, -0.166666646, 0.00833274326, -0.000195869821});
  const Reg cosine = polynomial(square, {1, -0.5, 0.0416666504, -0.0013887577, 2.44623812e-05});
  const Reg whole = bits_of(shifted);
  const Reg quadrant = whole + whole.like(function == MathFunction::Cos ? 1 : 0);
  const Reg chosen = select(equal(quadrant & whole.like(1), whole.like(0)), sine, cosine);
  const Local result =
      b.local(as_float32(bits_of(chosen) ^ ((quadrant & whole.like(2)) << 30)), x.width);
  const Reg large = magnitude(x) > x.like(1e5);
  b.branch(b.any_lane(large),
           [&] { result.set(select(large, b.call_math(function, x, x), result.get())); });
  return result.get();
}

/// An odd function x P(x^2) / Q(x^2) that tends to 1. At `saturation` the quotient is a little
/// more, with fused multiply-adds and without.
Reg sigmoidal(Reg x, double saturation, Coefficients numerator, Coefficients denominator) {
  const auto within = [](Reg y, double bound) {
    return at_least(at_most(y, y.like(bound)), y.like(-bound));
  };
  const Reg a = within(x, saturation);
  const Reg square = a * a;
  return within(a * polynomial(square, numerator) / polynomial(square, denominator), 1);
}

Reg tanh32(Reg x) {
  return sigmoidal(x, 9.24, {1, 0.133797176, 0.0034940341, 2.05834739e-05, 1.33190625e-08},
                   {1, 0.467130328, 0.0258710715, 0.000328309209, 7.76201539e-07});
}

Reg erf32(Reg x) {
  return sigmoidal(
      x, 4, {1.12837915, 0.190405059, 0.0527485561, 0.00376556318, 0.000284882597, 2.050111e-06},
      {1, 0.502074831, 0.114108548, 0.0149691063, 0.00116252461, 3.80919574e-05});
}

MathFunction function_for(ScalarOp op) {
  using F = MathFunction;
  using enum ScalarOp;
  constexpr auto kFunctions = std::to_array<std::pair<ScalarOp, F>>(
      {{Exp, F::Exp},     {Exp2, F::Exp2},     {Expm1, F::Expm1}, {Log, F::Log},
       {Log2, F::Log2},   {Log10, F::Log10},   {Log1p, F::Log1p}, {Sin, F::Sin},
       {Cos, F::Cos},     {Tan, F::Tan},       {Asin, F::Asin},   {Acos, F::Acos},
       {Atan, F::Atan},   {Sinh, F::Sinh},     {Cosh, F::Cosh},   {Tanh, F::Tanh},
       {Asinh, F::Asinh}, {Acosh, F::Acosh},   {Atanh, F::Atanh}, {Erf, F::Erf},
       {Erfc, F::Erfc},   {Lgamma, F::Lgamma}, {Atan2, F::Atan2}, {Pow, F::Pow}});
  const auto* found = std::ranges::find(kFunctions, op, &std::pair<ScalarOp, F>::first);
  WOOTZ_ASSERT(found != kFunctions.end());
  return found->second;
}

Reg transcendental(ScalarOp op, Reg x, Reg y) {
  const MathFunction function = function_for(op);
  // Ours reduce their argument in float64, which many GPUs lack or do slowly.
  const bool is_left_to_gpu =
      x.builder->target().is_gpu() && (op == ScalarOp::Sin || op == ScalarOp::Cos);
  if (x.dtype == DType::Float32 && !is_left_to_gpu) {
    switch (op) {
      case ScalarOp::Exp: return exp32(x);
      case ScalarOp::Expm1: return expm1_32(x);
      case ScalarOp::Log: return log32(x);
      case ScalarOp::Log1p: return log1p_32(x);
      case ScalarOp::Sin:
      case ScalarOp::Cos: return sin_or_cos32(x, function);
      case ScalarOp::Tanh: return tanh32(x);
      case ScalarOp::Erf: return erf32(x);
      default: break;
    }
  }
  return x.builder->call_math(function, x, y);
}

/// SSE2 has no rounding instructions, and LLVM would call the C library for them.
Reg round_by_adding(ScalarOp op, Reg x) {
  const Reg whole_from = x.like(x.dtype == DType::Float32 ? 0x1p23 : 0x1p52);
  const Reg a = magnitude(x);
  const Reg nearest = select(a < whole_from, a + whole_from - whole_from, a);
  const Reg one = x.like(1);
  if (op == ScalarOp::Round) return with_sign_of(nearest, x);
  const Reg down = select(nearest > a, nearest - one, nearest);
  if (op == ScalarOp::Trunc) return with_sign_of(down, x);
  const Reg away = op == ScalarOp::Floor ? x < x.like(0) : x > x.like(0);
  return with_sign_of(select(away & (down < a), down + one, down), x);
}

Reg extremum(ScalarOp op, Reg a, Reg b) {
  if (a.dtype == DType::Bool) return op == ScalarOp::Max ? a | b : a & b;
  if (!is_floating(a.dtype)) return a.builder->apply(op, {a, b});
  return select(is_nan(b), b, op == ScalarOp::Max ? at_least(a, b) : at_most(a, b));
}

Reg divide_integers(ScalarOp op, Reg a, Reg divisor) {
  KernelBuilder& b = *a.builder;
  // The hardware traps on a zero divisor, and on the lowest number divided by -1.
  const Reg negates =
      is_signed_integer(a.dtype) ? equal(divisor, a.like(-1)) : b.constant(DType::Bool, false);
  const Reg result =
      b.apply(op, {a, select(negates | equal(divisor, a.like(0)), a.like(1), divisor)});
  return op == ScalarOp::Div ? select(negates, b.apply(ScalarOp::Neg, {a}), result) : result;
}

Reg shift(ScalarOp op, Reg x, Reg count) {
  const Reg last = x.like(size_in_bits(x.dtype) - 1);
  const Reg valid = (x.like(0) <= count) & (count <= last);
  const Reg shifted = x.builder->apply(op, {x, select(valid, count, last)});
  const bool keeps_sign = op == ScalarOp::ShiftRight && is_signed_integer(x.dtype);
  return keeps_sign ? shifted : select(valid, shifted, x.like(0));
}

}  // namespace

Reg compute(ScalarOp op, const std::vector<Reg>& operands) {
  using enum ScalarOp;
  const Reg x = operands.front();
  const Reg y = operands.back();
  KernelBuilder& b = *x.builder;
  if (is_transcendental(op)) return transcendental(op, x, y);
  if (op >= Floor && op <= Round && !b.target().has_vector_rounding()) {
    return round_by_adding(op, x);
  }
  if (op == Max || op == Min) return extremum(op, x, y);
  if ((op == Div || op == Rem) && is_integer(x.dtype)) return divide_integers(op, x, y);
  if (op == Rem) return b.call_math(MathFunction::Fmod, x, y);
  if (op == ShiftLeft || op == ShiftRight) return shift(op, x, y);
  return b.apply(op, operands);
}

Reg exp_of_nonpositive(Reg x) {
  if (x.dtype != DType::Float32) return compute(ScalarOp::Exp, {x});
  const auto [fraction, exponent] = reduce_exp(at_least(x, x.like(kLowestExpArgument)), -63);
  return fraction * power_of_two(exponent);
}

Reg one_plus_exp(Reg x) {
  if (x.dtype != DType::Float32) return x.like(1) + compute(ScalarOp::Exp, {x});
  // What is lost below the normal range would vanish in the sum.
  const auto [fraction, exponent] =
      reduce_exp(at_least(at_most(x, x.like(kHighestExpArgument)), x.like(-87)), 1);
  return fma(fraction, power_of_two(exponent), x.like(1));
}

Reg attention_weight(Reg x) {
  if (x.dtype != DType::Float32) return compute(ScalarOp::Exp, {x});
  // At the bound the biased exponent is 0, which makes the scale, and so the result, 0.
  const Reg bounded = at_least(x, x.like(-88));
  const Reg log2e = x.like(std::numbers::log2e);
  const Reg shift = x.like(kRoundingShift + kExponentBias);
  const Reg shifted = fma(bounded, log2e, shift);
  const Reg fraction =
      polynomial(fma(bounded, log2e, shift - shifted),
                 {1, 0.693147144, 0.240223513, 0.0555050021, 0.00966624542, 0.00133335382});
  return fraction * power_of_two(bits_of(shifted));
}

Reg reduce_lanes(ScalarOp op, Reg x) {
  while (x.width > 1) {
    const int half = x.width / 2;
    x = compute(op, {x.builder->extract(x, 0, half), x.builder->extract(x, half, half)});
  }
  return x;
}

}  // namespace wootz
