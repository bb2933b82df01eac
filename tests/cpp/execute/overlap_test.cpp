#include "execute/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>
#include <utility>

namespace wootz {
namespace {

struct Strided {
  explicit Strided(std::mt19937& random) : dtype(random() % 3 == 0 ? DType::Int16 : DType::UInt8) {
    for (unsigned d = random() % 4; d > 0; --d) {
      shape.push_back(static_cast<int64_t>(random() % 16 + 3) / 4);
      strides.push_back(static_cast<int64_t>(random() % 19) - 6);
    }
  }

  TensorView view() const { return {nullptr, dtype, shape, strides.data()}; }

  /// The address of each byte of each element.
  std::multiset<int64_t> bytes(int64_t start) const {
    std::multiset<int64_t> all;
    for (int byte = 0; byte < size_in_bytes(dtype); ++byte) all.insert(start + byte);
    for (size_t d = 0; d < shape.size(); ++d) {
      for (const int64_t first : std::exchange(all, {})) {
        for (int64_t i = 0; i < shape[d]; ++i)
          all.insert(first + i * strides[d] * size_in_bytes(dtype));
      }
    }
    return all;
  }

  DType dtype;
  Sizes shape;
  Sizes strides;
};

TEST(Overlap, AgreesWithAListOfEveryByte) {
  for (unsigned trial = 0; trial < 20000; ++trial) {
    std::mt19937 random(trial);
    const Strided a(random);
    const Strided b(random);
    const int64_t distance = static_cast<int64_t>(random() % 25) - 12;
    const std::multiset<int64_t> own = a.bytes(0);
    const auto is_own = [&](int64_t byte) { return own.contains(byte); };
    ASSERT_EQ(share_bytes(a.view(), b.view(), distance),
              std::ranges::any_of(b.bytes(distance), is_own))
        << "trial " << trial;
    ASSERT_EQ(overlaps_itself(a.view()), std::ranges::adjacent_find(own) != own.end())
        << "trial " << trial;
  }
}

TEST(Overlap, TellsTheHalvesOfAHugeTensorApart) {
  constexpr int64_t kSize = 1 << 16;
  const Sizes shape{kSize, kSize, kSize};
  const Sizes strides{2 * kSize * kSize, 2 * kSize, 1};
  const TensorView half{nullptr, DType::Float32, shape, strides.data()};
  EXPECT_FALSE(overlaps_itself(half));
  EXPECT_FALSE(share_bytes(half, half, 4 * kSize));
  EXPECT_TRUE(share_bytes(half, half, 4 * (kSize - 1)));
}

}  // namespace
}  // namespace wootz
