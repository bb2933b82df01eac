#include "graph/graph.h"

#include <gtest/gtest.h>

#include "base/error.h"
#include "graph/builder.h"

namespace wootz {
namespace {

TEST(GraphBuilder, ViewsThatUndoEachOtherVanish) {
  GraphBuilder b;
  const Sym batch = Sym::symbol(0, {0, INT64_MAX}, 2);
  const Sym length = Sym::symbol(1, {0, INT64_MAX}, 7);
  Value x = b.input("x", DType::Float32, {batch, length, 12});
  Value heads =
      b.transpose(b.reshape(b.reshape(x, {batch * length, 12}), {batch, length, 3, 4}), 1, 2);
  EXPECT_EQ(to_string(*heads), "%3: float32[s0, 3, s1, 4] = view(%0) at [i0, i2, 4*i1 + i3]");
  EXPECT_EQ(b.reshape(b.transpose(heads, 1, 2), x->shape), x);
}

TEST(Verifier, NamesTheRuleAndTheNode) {
  GraphBuilder b;
  Value x = b.input("x", DType::Float32, {2, 3});
  try {
    b.matmul(x, x);
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(),
                 "invalid graph: the inner sizes differ\n"
                 "  %1: float32[2, 3] = matmul(%0, %0)\n"
                 "  operands: float32[2, 3], float32[2, 3]");
  }
  EXPECT_THROW(b.pointwise(ScalarOp::Add, {x, b.cast(x, DType::Float64)}), Error);
  EXPECT_THROW(b.pointwise(ScalarOp::Exp, {b.cast(x, DType::Float16)}), Error);
  EXPECT_THROW(b.pointwise(ScalarOp::Add, {x, b.transpose(x, 0, 1)}), Error);
}

TEST(Verifier, RejectsAValueOfAnotherGraph) {
  GraphBuilder first;
  GraphBuilder second;
  second.input("y", DType::Float32, {2});
  second.pointwise(ScalarOp::Neg, {first.input("x", DType::Float32, {2})});
  EXPECT_THROW(verify(second.graph()), Error);
}

}  // namespace
}  // namespace wootz
