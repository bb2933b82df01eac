#include "kernel/vector_math.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "kernel/math/error_functions.h"
#include "kernel/math/exponentials.h"
#include "kernel/math/gamma.h"
#include "kernel/math/trigonometry.h"

namespace wootz {
namespace {

using math::magnitude;
using math::with_sign_of;

/// Where a function is computed in vectors. Elsewhere it calls the target's library.
enum class Reach : uint8_t {
  CpusWithFma,
  /// Those, and any CPU in float32. It reduces its argument in float64, which many GPUs lack.
  CpusInFloat32,
  /// Those, and any target in float32.
  AllInFloat32,
};

struct Function {
  ScalarOp op;
  MathFunction library;
  Reach reach;
  Reg (*in_vectors)(Reg, Reg);
};

template <Reg (*Unary)(Reg)>
Reg of_first(Reg x, Reg /*y*/) {
  return Unary(x);
}

Reg atan_of(Reg x, Reg /*y*/) { return math::atan2(x, x.like(1)); }

/// The quotient is off by at most one, and the fused remainder is exact.
Reg fmod_of(Reg x, Reg y) {
  const Reg a = magnitude(x);
  const Reg b = magnitude(y);
  const Reg quotient = x.builder->apply(ScalarOp::Trunc, {a / b});
  const Reg rest = fma(math::negated(quotient), b, a);
  const Reg is_usual = (quotient < math::either(x, 0x1p23, 0x1p52)) & (b < x.like(math::kInfinity));
  const Reg usual = with_sign_of(select(rest < x.like(0), rest + b, rest), x);
  return math::unless_rare(usual, !is_usual, MathFunction::Fmod, x, y);
}

const Function& function_for(ScalarOp op) {
  using F = MathFunction;
  using enum ScalarOp;
  using enum Reach;
  static constexpr auto kFunctions = std::to_array<Function>({
      {Exp, F::Exp, AllInFloat32, of_first<math::exp>},
      {Exp2, F::Exp2, CpusWithFma, of_first<math::exp2>},
      {Expm1, F::Expm1, AllInFloat32, of_first<math::expm1>},
      {Log, F::Log, AllInFloat32, of_first<math::log>},
      {Log2, F::Log2, CpusWithFma, of_first<math::log2>},
      {Log10, F::Log10, CpusWithFma, of_first<math::log10>},
      {Log1p, F::Log1p, AllInFloat32, of_first<math::log1p>},
      {Sin, F::Sin, CpusInFloat32, of_first<math::sin>},
      {Cos, F::Cos, CpusInFloat32, of_first<math::cos>},
      {Tan, F::Tan, CpusWithFma, of_first<math::tan>},
      {Asin, F::Asin, CpusWithFma, of_first<math::asin>},
      {Acos, F::Acos, CpusWithFma, of_first<math::acos>},
      {Atan, F::Atan, CpusWithFma, atan_of},
      {Sinh, F::Sinh, CpusWithFma, of_first<math::sinh>},
      {Cosh, F::Cosh, CpusWithFma, of_first<math::cosh>},
      {Tanh, F::Tanh, AllInFloat32, of_first<math::tanh>},
      {Asinh, F::Asinh, CpusWithFma, of_first<math::asinh>},
      {Acosh, F::Acosh, CpusWithFma, of_first<math::acosh>},
      {Atanh, F::Atanh, CpusWithFma, of_first<math::atanh>},
      {Erf, F::Erf, AllInFloat32, of_first<math::erf>},
      {Erfc, F::Erfc, CpusWithFma, of_first<math::erfc>},
      {Lgamma, F::Lgamma, CpusWithFma, of_first<math::lgamma>},
      {Atan2, F::Atan2, CpusWithFma, math::atan2},
      {Pow, F::Pow, CpusWithFma, math::pow},
      {Rem, F::Fmod, CpusWithFma, fmod_of},
  });
  const auto* found = std::ranges::find(kFunctions, op, &Function::op);
  WOOTZ_ASSERT(found != kFunctions.end());
  return *found;
}

Reg call_function(ScalarOp op, Reg x, Reg y) {
  const Function& function = function_for(op);
  const Target& target = x.builder->target();
  const bool is_narrow = math::is_float32(x);
  const bool is_ours =
      target.is_gpu()
          ? is_narrow && function.reach == Reach::AllInFloat32
          : function.reach >= (target.has_fma() ? Reach::CpusWithFma : Reach::CpusInFloat32) &&
                (is_narrow || target.has_fma());
  return is_ours ? function.in_vectors(x, y) : x.builder->call_math(function.library, x, y);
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

/// No CPU divides vectors of integers. The quotient of floats is exact below 2^51, once truncated.
Reg divide_as_floats(ScalarOp op, Reg a, Reg divisor) {
  KernelBuilder& b = *a.builder;
  const bool is_long = size_in_bits(a.dtype) == 64;
  // Few CPUs convert vectors of 64 bits either, but an integer can be added to a float's bits.
  const Reg shift = b.constant(DType::Float64, 0x1.8p52);
  const Reg bits = b.bitcast(shift, is_long ? a.dtype : DType::Int64);
  const auto as_float = [&](Reg x) {
    return is_long ? b.bitcast(x + bits, shift.dtype) - shift : b.convert(x, shift.dtype);
  };
  const Reg x = as_float(a);
  const Reg y = as_float(divisor);
  const Reg quotient = b.apply(ScalarOp::Trunc, {x / y});
  const Reg exact = op == ScalarOp::Div ? quotient : x - quotient * y;
  if (!is_long) return b.convert(exact, a.dtype);
  const auto is_large = [&](Reg z) { return !equal(b.apply(ScalarOp::Abs, {z}) >> 51, z.like(0)); };
  const Local result = b.local(b.bitcast(exact + shift, a.dtype) - bits, exact.width);
  b.branch(b.any_lane(is_large(a) | is_large(divisor)),
           [&] { result.set(b.apply(op, {a, divisor})); });
  return result.get();
}

Reg divide_integers(ScalarOp op, Reg a, Reg divisor) {
  KernelBuilder& b = *a.builder;
  // The hardware traps on a zero divisor, and on the lowest number divided by -1.
  const Reg negates =
      is_signed_integer(a.dtype) ? equal(divisor, a.like(-1)) : b.constant(DType::Bool, false);
  const Reg safe = select(negates | equal(divisor, a.like(0)), a.like(1), divisor);
  // A narrow divisor that all lanes share may be a constant, which LLVM multiplies by.
  const bool in_floats = !b.target().is_gpu() && b.target().has_vector_rounding() &&
                         (divisor.width > 1 || (a.width > 1 && a.dtype == DType::Int64));
  const Reg result = in_floats ? divide_as_floats(op, a, safe) : b.apply(op, {a, safe});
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
  if (is_transcendental(op)) return call_function(op, x, y);
  if (op >= Floor && op <= Round && !b.target().has_vector_rounding()) {
    return round_by_adding(op, x);
  }
  if (op == MulAdd) return fma(x, operands[1], y);
  if (op == Max || op == Min) return extremum(op, x, y);
  if ((op == Div || op == Rem) && is_integer(x.dtype)) return divide_integers(op, x, y);
  if (op == Rem) return call_function(op, x, y);
  if (op == ShiftLeft || op == ShiftRight) return shift(op, x, y);
  return b.apply(op, operands);
}

Reg exp_of_nonpositive(Reg x) {
  return math::is_float32(x) ? math::exp_of_nonpositive(x) : compute(ScalarOp::Exp, {x});
}

Reg one_plus_exp(Reg x) {
  return math::is_float32(x) ? math::one_plus_exp(x) : x.like(1) + compute(ScalarOp::Exp, {x});
}

Reg attention_weight(Reg x) {
  return math::is_float32(x) ? math::attention_weight(x) : compute(ScalarOp::Exp, {x});
}

Reg reduce_lanes(ScalarOp op, Reg x) {
  while (x.width > 1) {
    const int half = x.width / 2;
    x = compute(op, {x.builder->extract(x, 0, half), x.builder->extract(x, half, half)});
  }
  return x;
}

}  // namespace wootz
