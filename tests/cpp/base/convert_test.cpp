// tests/python/test_dtypes.py compares every small float with ml_dtypes.
#include "base/convert.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>

namespace wootz {
namespace {

template <class To, class From>
To convert(DType to, DType from, From value) {
  To result{};
  convert_elements(reinterpret_cast<std::byte*>(&result), to,
                   reinterpret_cast<const std::byte*>(&value), from, 1);
  return result;
}

template <class From>
double rounded_to(DType dtype, DType from, From value) {
  using Bytes = std::array<std::byte, 16>;
  return convert<double>(DType::Float64, dtype, convert<Bytes>(dtype, from, value));
}

TEST(Convert, RoundsOnceWhereAnIntermediateFloatWouldRoundTwice) {
  EXPECT_EQ(rounded_to(DType::Float16, DType::Float64, 1 + 0x1p-11 + 0x1p-40), 1 + 0x1p-10);
  constexpr int64_t kJustOverATie = (int64_t{1} << 62) + (int64_t{1} << 54) + 1;
  EXPECT_EQ(rounded_to(DType::BFloat16, DType::Int64, kJustOverATie), 0x1p62 + 0x1p55);
  EXPECT_EQ(rounded_to(DType::BFloat16, DType::Int64, -kJustOverATie), -0x1p62 - 0x1p55);
  EXPECT_EQ(rounded_to(DType::BFloat16, DType::Int64, 1 - kJustOverATie), -0x1p62);
}

TEST(Convert, IntegersTruncateAndWrap) {
  EXPECT_EQ(convert<uint8_t>(DType::UInt8, DType::Float32, -1.9F), 255);
  EXPECT_EQ(convert<uint64_t>(DType::UInt64, DType::Float64, 0x1.8p63), uint64_t{3} << 62);
  EXPECT_EQ(convert<int64_t>(DType::Int64, DType::Float64, std::nan("")), INT64_MIN);
}

TEST(Convert, EveryDtypeKeepsOneAndSurvivesExtremes) {
  using Limits = std::numeric_limits<double>;
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    EXPECT_EQ(rounded_to(dtype, DType::Float64, 1.0), 1) << to_string(dtype);
    EXPECT_LE(rounded_to(dtype, DType::Float64, Limits::denorm_min()), 1) << to_string(dtype);
    if (!is_floating(dtype)) continue;
    EXPECT_FALSE(rounded_to(dtype, DType::Float64, Limits::max()) < 6) << to_string(dtype);
  }
}

}  // namespace
}  // namespace wootz
