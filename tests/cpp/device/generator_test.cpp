#include "device/generator.h"

#include <gtest/gtest.h>

namespace wootz {
namespace {

// The C++26 standard requires this of the 10,000th value of a default `std::philox4x32`.
TEST(Philox, GivesTheValueThatTheStandardRequires) {
  EXPECT_EQ(philox({10000 / 4 - 1, 0, 0, 0}, 20111115)[3], 1955073260U);
}

}  // namespace
}  // namespace wootz
