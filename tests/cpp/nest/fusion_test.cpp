#include "nest/fusion.h"

#include <gtest/gtest.h>

#include "graph/builder.h"
#include "graph/rewrite.h"

namespace wootz {
namespace {

using enum ScalarOp;

class Fusion : public testing::Test, public GraphBuilder {
 protected:
  Value x(const Shape& shape) { return input("x", DType::Float32, shape); }
  Value centered(Value a, int axis) {
    return pointwise(Sub, {a, broadcast(reduce(ReduceOp::Sum, a, {axis}), a->shape)});
  }

  std::vector<BoundNest> nests(Value result, const FusionOptions& options = {}) {
    graph().outputs = {{"y", result}};
    remove_dead_nodes(graph());
    std::vector<BoundNest> all;
    for (const std::vector<BoundNest>& each : fuse(graph(), options))
      all.insert(all.end(), each.begin(), each.end());
    return all;
  }
};

TEST_F(Fusion, ViewsBecomeIndexArithmetic) {
  const std::vector<BoundNest> all =
      nests(pointwise(Neg, {reshape(transpose(x({3, 4}), 0, 1), {4, 1, 3})}));
  ASSERT_EQ(all.size(), 1);
  EXPECT_EQ(to_string(all[0].nest),
            "for i0 < 4, i1 < 1, i2 < 3\n"
            "  e0: float32 = b1[i0 + 4*i2]\n"
            "  e1: float32 = neg e0\n"
            "  b0[3*i0 + i2] = e1\n");
}

TEST_F(Fusion, ReductionsAlongOneAxisShareAKernel) {
  Value y = centered(pointwise(Exp, {centered(pointwise(Add, {x({32, 64}), x({32, 64})}), 1)}), 1);
  EXPECT_EQ(nests(y).size(), 1);
  EXPECT_EQ(nests(y, {.fuse = false}).size(), 6);
}

TEST_F(Fusion, ReductionsAlongDifferentAxesDoNot) {
  EXPECT_EQ(nests(centered(centered(x({32, 64}), 0), 1)).size(), 2);
}

TEST_F(Fusion, AnEpilogueFollowsAMatMulThroughAReshape) {
  const Sym batch = Sym::symbol(0, {0, INT64_MAX}, 2);
  Value product = reshape(matmul(x({batch * 5, 8}), x({8, 12})), {batch, 5, 3, 4});
  Value y = pointwise(Tanh, {permute(product, {0, 2, 1, 3})});
  EXPECT_EQ(nests(y).size(), 1);
  EXPECT_EQ(nests(y, {.epilogues = false}).size(), 2);
}

TEST_F(Fusion, CostlyWorkIsNotRepeatedForEachRow) {
  Value a = x({32, 64});
  EXPECT_EQ(nests(pointwise(Mul, {a, broadcast(pointwise(Exp, {x({64})}), a->shape)})).size(), 2);
}

TEST_F(Fusion, ProducersWriteStraightIntoAConcatenation) {
  const std::vector<BoundNest> all =
      nests(concat({pointwise(Exp, {x({4, 8})}), pointwise(Exp, {x({4, 8})})}, 1));
  ASSERT_EQ(all.size(), 2);
  EXPECT_EQ(to_string(all[0].nest), to_string(all[1].nest));
  EXPECT_EQ(all[1].buffers[0].offset, 8);
}

TEST_F(Fusion, AStoredValueIsComputedByItsFirstReader) {
  Value moment = pointwise(Add, {x({8, 8}), x({8, 8})});
  Value peak = reduce(ReduceOp::Max, moment, {1});
  Value y = pointwise(Sub, {moment, broadcast(peak, moment->shape)});
  graph().outputs = {{"moment", moment}, {"peak", peak}, {"y", y}};
  const auto all = fuse(graph(), {});
  EXPECT_TRUE(all[moment->id].empty() && all[peak->id].empty());
  EXPECT_EQ(all[y->id].at(0).written.size(), 3);
  EXPECT_EQ(fuse(graph(), {.side_stores = false})[y->id].at(0).written.size(), 1);
}

TEST_F(Fusion, AReaderOfOnlyAPartCannotStoreTheWhole) {
  Value whole = pointwise(Exp, {x({8, 8})});
  Value part = pointwise(Neg, {slice(whole, 0, 0, 4)});
  graph().outputs = {{"whole", whole}, {"part", part}};
  EXPECT_EQ(fuse(graph(), {})[whole->id].size(), 1);
}

TEST_F(Fusion, AResultMayOverwriteOnlyWhatItReadsInStep) {
  Value in_step = x({8, 8});
  const std::vector<BoundNest> all = nests(pointwise(Add, {in_step, transpose(x({8, 8}), 0, 1)}));
  EXPECT_EQ(all[0].written[0].overwritable, Values{in_step});
}

}  // namespace
}  // namespace wootz
