#include "graph/scalar_op.h"

#include <array>
#include <limits>

namespace wootz {

int arity(ScalarOp op) {
  if (op >= ScalarOp::MulAdd) return 3;
  return op >= ScalarOp::Atan2 ? 2 : 1;
}

bool is_comparison(ScalarOp op) { return op >= ScalarOp::Equal && op <= ScalarOp::LessEqual; }

bool accepts(ScalarOp op, DType dtype) {
  using enum ScalarOp;
  const bool real = dtype == DType::Float32 || dtype == DType::Float64;
  const bool integer = is_integer(dtype);
  const bool boolean = dtype == DType::Bool;
  if (op == Select) return true;
  if ((op >= Sqrt && op <= Pow) || op == MulAdd) return real;
  if (op == Not || (op >= And && op <= Xor)) return integer || boolean;
  if (op == ShiftLeft || op == ShiftRight) return integer;
  if (op == Max || op == Min || is_comparison(op)) return real || integer || boolean;
  return real || integer;
}

bool is_transcendental(ScalarOp op) { return op >= ScalarOp::Exp && op <= ScalarOp::Pow; }

ScalarOp combiner(ReduceOp op) {
  if (op == ReduceOp::Sum) return ScalarOp::Add;
  if (op == ReduceOp::Product) return ScalarOp::Mul;
  if (op == ReduceOp::Xor) return ScalarOp::Xor;
  return op == ReduceOp::Max || op == ReduceOp::ArgMax ? ScalarOp::Max : ScalarOp::Min;
}

Scalar identity(ReduceOp op, DType dtype) {
  if (op == ReduceOp::Sum || op == ReduceOp::Xor) return 0;
  if (op == ReduceOp::Product) return 1;
  const bool lowest = combiner(op) == ScalarOp::Max;
  if (is_floating(dtype)) return (lowest ? -1 : 1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::Bool) return !lowest;
  if (is_unsigned_integer(dtype)) return lowest ? 0 : -1;
  const int64_t highest = INT64_MAX >> (64 - size_in_bits(dtype));
  return lowest ? -highest - 1 : highest;
}

std::string to_string(ScalarOp op) {
  static constexpr std::array kNames = {
      "neg",   "abs",  "not",  "sqrt",  "floor", "ceil",  "trunc", "round",   "exp",   "exp2",
      "expm1", "log",  "log2", "log10", "log1p", "sin",   "cos",   "tan",     "asin",  "acos",
      "atan",  "sinh", "cosh", "tanh",  "asinh", "acosh", "atanh", "erf",     "erfc",  "lgamma",
      "atan2", "pow",  "add",  "sub",   "mul",   "div",   "rem",   "max",     "min",   "and",
      "or",    "xor",  "shl",  "shr",   "eq",    "lt",    "le",    "mul_add", "select"};
  static_assert(kNames.size() == static_cast<size_t>(ScalarOp::Select) + 1);
  return kNames[static_cast<size_t>(op)];
}

std::string to_string(ReduceOp op) {
  static constexpr std::array kNames = {"sum", "product", "max", "min", "argmax", "argmin", "xor"};
  return kNames[static_cast<size_t>(op)];
}

}  // namespace wootz
