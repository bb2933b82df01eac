#include "codegen/source/vector_text.h"

#include <algorithm>
#include <bit>

#include "base/format.h"
#include "codegen/source/scalar_text.h"

namespace wootz {
namespace {

std::optional<std::string> vector_apply_text(ScalarOp op, DType dtype, int width,
                                             std::span<const std::string> operands) {
  using enum ScalarOp;
  const std::string& a = operands.front();
  const std::string& b = operands.back();
  const std::string type = vector_type_name(dtype, width);
  const std::string bits = vector_type_name(bits_dtype(dtype), width);
  const auto wrapping = [&](std::string_view sign) {
    return format("as_{0}(as_{1}({2}) {3} as_{1}({4}))", type, bits, a, sign, b);
  };
  if (op == Not) return "~" + a;
  if (op == And || op == Or || op == Xor) return apply_text(op, dtype, operands);
  if (dtype == DType::Bool) return std::nullopt;
  if (is_comparison(op)) return format("convert_int{}({})", width, apply_text(op, dtype, operands));
  if (op == Select) return format("select({}, {}, convert_{}({}))", b, operands[1], bits, a);
  if (op == Max || op == Min) return format("{}({}, {})", op == Max ? "max" : "min", a, b);
  if (is_floating(dtype) || op == ShiftRight) return apply_text(op, dtype, operands);
  switch (op) {
    case Add: return wrapping("+");
    case Sub: return wrapping("-");
    case Mul: return wrapping("*");
    case ShiftLeft: return wrapping("<<");
    default: return std::nullopt;
  }
}

}  // namespace

bool has_vector_type(int width) {
  return width >= 2 && width <= 16 && std::has_single_bit<unsigned>(width);
}

std::string vector_type_name(DType dtype, int width) {
  if (dtype == DType::Bool) dtype = DType::Int32;
  return format("{}{}", dtype == DType::Int8 ? "char" : type_name(dtype), width);
}

std::string lane_text(const std::string& vector, DType dtype, int lane) {
  return dtype == DType::Bool ? format("({}.s{:x} != 0)", vector, lane)
                              : format("{}.s{:x}", vector, lane);
}

std::string vector_text(std::span<const std::string> lanes, DType dtype) {
  const std::string type = vector_type_name(dtype, static_cast<int>(lanes.size()));
  if (std::ranges::count(lanes, lanes[0]) == std::ssize(lanes)) lanes = lanes.first(1);
  const auto element = [&](const std::string& x) {
    return dtype == DType::Bool ? "-(int)" + x : x;
  };
  return format("(({})({}))", type, join(lanes, ", ", element));
}

std::optional<std::string> vector_operation_text(const Instruction& instruction, DType from,
                                                 std::span<const std::string> operands) {
  const DType to = instruction.dtype;
  const std::string type = vector_type_name(to, instruction.width);
  switch (instruction.opcode) {
    case Opcode::Apply: return vector_apply_text(instruction.op, from, instruction.width, operands);
    case Opcode::Fma: return format("fma({})", join(operands));
    case Opcode::Bitcast: return format("as_{}({})", type, operands[0]);
    case Opcode::Convert:
      if (from == DType::Bool || to == DType::Bool || is_half(from) || is_half(to) ||
          (is_floating(from) && !is_floating(to))) {
        return std::nullopt;
      }
      return format("convert_{}({})", type, operands[0]);
    default: return std::nullopt;
  }
}

}  // namespace wootz
