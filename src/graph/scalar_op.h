// The operations on single elements that the graph and the loops share.
#pragma once

#include <cstdint>
#include <string>

#include "base/dtype.h"
#include "base/scalar.h"

namespace wootz {

/// Operands have one dtype, which is also the result's, except where noted. Floats follow
/// IEEE 754 and integers wrap around.
enum class ScalarOp : uint8_t {
  // One number.
  Neg,
  Abs,
  // One integer (bitwise) or bool.
  Not,
  // One float.
  Sqrt,
  Floor,
  Ceil,
  Trunc,
  Round,  // ties to even
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  Lgamma,
  // Two floats.
  Atan2,
  Pow,
  // Two numbers.
  Add,
  Sub,
  Mul,
  Div,  // integers truncate, and a zero divisor raises
  Rem,  // has the sign of the dividend, as C's `%` and `fmod`; an integer zero divisor raises
  // Two numbers or bools. NaN wins.
  Max,
  Min,
  // Two integers or bools.
  And,
  Or,
  Xor,
  // Two integers. A count that is negative or too large shifts every bit out.
  ShiftLeft,
  ShiftRight,
  // Two numbers or bools, giving bool. False for NaN.
  Equal,
  Less,
  LessEqual,
  // Three floats: a * b + c, rounded once where the target can.
  MulAdd,
  // A bool, then the values for true and for false.
  Select,
};

/// `Max` and `Min` let NaN win. `ArgMax` and `ArgMin` give the first such position, as int64.
enum class ReduceOp : uint8_t { Sum, Product, Max, Min, ArgMax, ArgMin, Xor };

int arity(ScalarOp op);
bool is_comparison(ScalarOp op);
/// Whether `op` is defined for operands of `dtype`. Half types take only `Select`.
bool accepts(ScalarOp op, DType dtype);
/// Whether `op` takes tens of instructions, so that it should not be computed twice.
bool is_transcendental(ScalarOp op);

constexpr bool gives_position(ReduceOp op) {
  return op == ReduceOp::ArgMax || op == ReduceOp::ArgMin;
}
/// The operation that folds one more element in. For the positional ones, that of the value.
ScalarOp combiner(ReduceOp op);
/// The value that `combiner(op)` leaves every element of `dtype` unchanged with.
Scalar identity(ReduceOp op, DType dtype);

std::string to_string(ScalarOp op);
std::string to_string(ReduceOp op);

}  // namespace wootz
