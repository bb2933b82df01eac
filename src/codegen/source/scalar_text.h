// Expressions on scalars, in the C that every dialect shares. An operand is a name, a literal or
// something in brackets; a result may be any expression.
#pragma once

#include <span>
#include <string>

#include "kernel/kernel.h"

namespace wootz {

/// Floats narrower than float32 are held as their bits.
std::string type_name(DType dtype);
/// The dtype whose values lie in memory for those of `dtype`.
DType stored_dtype(DType dtype);
/// The unsigned integer of the same size.
DType bits_dtype(DType dtype);

std::string literal_text(Scalar value, DType dtype);
/// `dtype` is that of the last operand.
std::string apply_text(ScalarOp op, DType dtype, std::span<const std::string> operands);
std::string convert_text(const std::string& x, DType from, DType to);
std::string bits_text(const std::string& x, DType dtype);
/// `bits` may be of any integer type, and is cut to size.
std::string from_bits_text(const std::string& bits, DType dtype);
/// The call of a MathFunction.
std::string math_text(int function, const std::string& a, const std::string& b);

}  // namespace wootz
