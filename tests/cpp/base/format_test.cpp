// Sym comes first, so that its `to_string` is visible where `format` is defined.
#include "base/sym.h"
// clang-format off
#include "base/format.h"
// clang-format on

#include <gtest/gtest.h>

namespace wootz {
namespace {

TEST(FormatTest, NumbersDoNotPrintAsSyms) {
  EXPECT_EQ(format("{} {} {}", 0.25F, true, Sym(3)), "0.25 true 3");
}

}  // namespace
}  // namespace wootz
