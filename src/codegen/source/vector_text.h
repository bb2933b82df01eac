// Expressions on OpenCL's vector types. A vector of bools is one of `int`, each 0 or -1.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "kernel/kernel.h"

namespace wootz {

bool has_vector_type(int width);
std::string vector_type_name(DType dtype, int width);
std::string lane_text(const std::string& vector, DType dtype, int lane);
std::string vector_text(std::span<const std::string> lanes, DType dtype);

/// An Apply, Fma, Convert or Bitcast of whole vectors, the last of which is of dtype `from`.
/// Nothing if it must be done lane by lane.
std::optional<std::string> vector_operation_text(const Instruction& instruction, DType from,
                                                 std::span<const std::string> operands);

}  // namespace wootz
