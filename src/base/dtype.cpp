#include "base/dtype.h"

#include <array>

namespace wootz {
namespace {

struct DTypeFacts {
  std::string_view name;
  int bits;
};

constexpr std::array<DTypeFacts, kDTypeCount> kFacts = {{
    {"bool", 8},
    {"int8", 8},
    {"int16", 16},
    {"int32", 32},
    {"int64", 64},
    {"uint8", 8},
    {"uint16", 16},
    {"uint32", 32},
    {"uint64", 64},
    {"float16", 16},
    {"bfloat16", 16},
    {"float32", 32},
    {"float64", 64},
    {"complex64", 64},
    {"complex128", 128},
    {"float8_e4m3fn", 8},
    {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},
    {"float8_e5m2fnuz", 8},
    {"float8_e8m0fnu", 8},
    {"float4_e2m1fn", 4},
}};

}  // namespace

int size_in_bits(DType dtype) { return kFacts[static_cast<size_t>(dtype)].bits; }

std::string to_string(DType dtype) { return std::string(kFacts[static_cast<size_t>(dtype)].name); }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kFacts.size(); ++i) {
    if (kFacts[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace wootz
