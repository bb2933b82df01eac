#include "codegen/source/scalar_text.h"

#include <array>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "target/kernel_abi.h"

namespace wootz {
namespace {

bool is_real(DType dtype) { return dtype == DType::Float32 || dtype == DType::Float64; }

template <class Real, class Bits>
std::string real_literal(Real value, std::string_view suffix, DType dtype) {
  if (!std::isfinite(value)) {
    return from_bits_text(format("{:#x}ul", std::bit_cast<Bits>(value)), dtype);
  }
  std::string digits = format("{}", value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return std::signbit(value) ? format("({}{})", digits, suffix) : format("{}{}", digits, suffix);
}

/// Signed overflow is undefined in C, and so is that of `ushort`, which is promoted to `int`.
std::string wrapping(DType dtype, const std::string& a, std::string_view sign,
                     const std::string& b) {
  const std::string_view wide = size_in_bytes(dtype) == 8 ? "ulong" : "uint";
  return format("({})(({}){} {} ({}){})", type_name(dtype), wide, a, sign, wide, b);
}

/// Out of range it gives the lowest integer, as eager PyTorch does on x86, where C leaves it open.
std::string truncated(const std::string& x, DType from, DType to) {
  const auto bound = [&](int power) { return literal_text(std::ldexp(1.0, power), from); };
  const bool wide = size_in_bytes(to) == 8 || to == DType::UInt32 || to == DType::UInt8;
  const DType whole = wide ? DType::Int64 : DType::Int32;
  std::string as_signed =
      format("({})(fabs({}) < {} ? ({}){} : {})", type_name(to), x, bound(wide ? 63 : 31),
             type_name(whole), x, literal_text(wide ? INT64_MIN : INT32_MIN, whole));
  if (to != DType::UInt64) return as_signed;
  return format("{0} >= {1} && {0} < {2} ? (ulong){0} : {3}", x, bound(63), bound(64), as_signed);
}

}  // namespace

std::string type_name(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "bool";
    case DType::Int8: return "wz_char";
    case DType::Int16: return "short";
    case DType::Int32: return "int";
    case DType::Int64: return "long";
    case DType::Float32: return "float";
    case DType::Float64: return "double";
    default: break;
  }
  constexpr std::array kUnsigned = {"uchar", "ushort", "uint", "ulong"};
  return kUnsigned.at(std::countr_zero<unsigned>(size_in_bytes(dtype)));
}

DType stored_dtype(DType dtype) { return dtype == DType::Bool ? DType::UInt8 : dtype; }

DType bits_dtype(DType dtype) {
  constexpr std::array kUnsigned = {DType::UInt8, DType::UInt16, DType::UInt32, DType::UInt64};
  return kUnsigned.at(std::countr_zero<unsigned>(size_in_bytes(dtype)));
}

std::string literal_text(Scalar value, DType dtype) {
  if (dtype == DType::Bool) return value.as_double() != 0 ? "true" : "false";
  if (dtype == DType::Float64) return real_literal<double, uint64_t>(value.as_double(), "", dtype);
  if (dtype == DType::Float32) {
    const float rounded = value.is_double() ? static_cast<float>(value.as_double())
                                            : static_cast<float>(value.as_int());
    return real_literal<float, uint32_t>(rounded, "f", dtype);
  }
  const int64_t number = value.as_int();
  if (dtype == DType::Int32 && number >= 0 && number <= INT32_MAX) return to_string(Sym(number));
  if (number > INT32_MIN && number <= INT32_MAX)
    return format("(({}){})", type_name(dtype), number);
  return format("(({}){:#x}ul)", type_name(dtype), static_cast<uint64_t>(number));
}

std::string apply_text(ScalarOp op, DType dtype, std::span<const std::string> operands) {
  using enum ScalarOp;
  const std::string& a = operands.front();
  const std::string& b = operands.back();
  const bool real = is_real(dtype);
  const auto infix = [&](std::string_view sign) { return format("{} {} {}", a, sign, b); };
  const auto arithmetic = [&](std::string_view sign) {
    return real ? infix(sign) : wrapping(dtype, a, sign, b);
  };
  const auto choose_second_if = [&](std::string_view sign) {
    return format("{1} {2} {0}{3} ? {1} : {0}", a, b, sign,
                  real ? format(" || {0} != {0}", b) : "");
  };
  switch (op) {
    case Neg: return real ? "-" + a : wrapping(dtype, "0", "-", a);
    case Abs:
      if (real) return format("fabs({})", a);
      return is_signed_integer(dtype)
                 ? format("{0} < 0 ? {1} : {0}", a, wrapping(dtype, "0", "-", a))
                 : a;
    case Not: return (dtype == DType::Bool ? "!" : "~") + a;
    case Sqrt: return format("sqrt({})", a);
    case Floor: return format("floor({})", a);
    case Ceil: return format("ceil({})", a);
    case Trunc: return format("trunc({})", a);
    case Round: return format("rint({})", a);
    case Add: return arithmetic("+");
    case Sub: return arithmetic("-");
    case Mul: return arithmetic("*");
    case ShiftLeft: return arithmetic("<<");
    case Div: return infix("/");
    case Rem: return infix("%");
    case Max: return choose_second_if(">");
    case Min: return choose_second_if("<");
    case And: return infix("&");
    case Or: return infix("|");
    case Xor: return infix("^");
    case ShiftRight: return infix(">>");
    case Equal: return infix("==");
    case Less: return infix("<");
    case LessEqual: return infix("<=");
    case Select: return format("{} ? {} : {}", a, operands[1], b);
    default: fail(ErrorKind::Internal, "no instruction computes {}", op);
  }
}

std::string convert_text(const std::string& x, DType from, DType to) {
  if (to == DType::Bool) return x + " != 0";
  if (from == DType::Float16) return format("wz_from_float16({})", x);
  if (to == DType::Float16) return format("wz_to_float16({})", x);
  return is_real(from) && !is_real(to) ? truncated(x, from, to)
                                       : format("({}){}", type_name(to), x);
}

std::string bits_text(const std::string& x, DType dtype) {
  const std::string bits = type_name(bits_dtype(dtype));
  return is_real(dtype) ? format("as_{}({})", bits, x) : format("({}){}", bits, x);
}

std::string from_bits_text(const std::string& bits, DType dtype) {
  if (!is_real(dtype)) return format("({})({})", type_name(dtype), bits);
  return format("as_{}(({})({}))", type_name(dtype), type_name(bits_dtype(dtype)), bits);
}

std::string math_text(int function, const std::string& a, const std::string& b) {
  constexpr std::array kNames = {"exp",    "exp2",  "expm1", "log",   "log2",  "log10", "log1p",
                                 "sin",    "cos",   "tan",   "asin",  "acos",  "atan",  "sinh",
                                 "cosh",   "tanh",  "asinh", "acosh", "atanh", "erf",   "erfc",
                                 "lgamma", "atan2", "pow",   "fmod"};
  static_assert(kNames.size() == static_cast<size_t>(MathFunction::Fmod) + 1);
  const char* name = kNames.at(function);
  return function < static_cast<int>(MathFunction::Atan2) ? format("{}({})", name, a)
                                                          : format("{}({}, {})", name, a, b);
}

}  // namespace wootz
