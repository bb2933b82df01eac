// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace wootz {

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  Float8E8M0FNU,
  Float4E2M1FN,
};
inline constexpr int kDTypeCount = static_cast<int>(DType::Float4E2M1FN) + 1;

constexpr bool is_signed_integer(DType d) { return d >= DType::Int8 && d <= DType::Int64; }
constexpr bool is_unsigned_integer(DType d) { return d >= DType::UInt8 && d <= DType::UInt64; }
constexpr bool is_integer(DType d) { return is_signed_integer(d) || is_unsigned_integer(d); }
constexpr bool is_complex(DType d) { return d == DType::Complex64 || d == DType::Complex128; }
constexpr bool is_floating(DType d) { return d >= DType::Float16 && !is_complex(d); }
constexpr bool is_half(DType d) { return d == DType::Float16 || d == DType::BFloat16; }
constexpr bool is_float8(DType d) { return d >= DType::Float8E4M3FN && d <= DType::Float8E8M0FNU; }

int size_in_bits(DType dtype);
/// Rounded up for types narrower than a byte.
inline int size_in_bytes(DType dtype) { return (size_in_bits(dtype) + 7) / 8; }

/// PyTorch's name, such as "float32".
std::string to_string(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace wootz
