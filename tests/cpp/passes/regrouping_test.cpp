// The passes that join work or cut it up: that each fires, and when it must not.
#include "passes/batch_siblings.h"
#include "passes/passes_fixture.h"
#include "passes/tile_chains.h"
#include "passes/unroll_matmuls.h"

namespace wootz {
namespace {

class Regrouping : public Passes {
 protected:
  Value linear(Value a, int64_t columns) {
    Value product = matmul(a, w({a->shape[1].offset(), columns}));
    return pointwise(Add, {product, broadcast(w({columns}), product->shape)});
  }

  template <class P>
  int count_after(Graph (*pass)(const Graph&), const Values& results) {
    const Graph result = pass(returning(results));
    verify(result);
    int count = 0;
    for (const auto& node : result.nodes) count += node->is<P>() ? 1 : 0;
    return count;
  }
};

TEST_F(Regrouping, OnlySmallShallowMatMulsAreUnrolled) {
  EXPECT_EQ(after(unroll_matmuls, {matmul(x({5, 2}), x({2, 3}))}), "mul add mul add");
  EXPECT_EQ(after(unroll_matmuls, {matmul(x({5, 5}), x({5, 3}))}), "matmul");
  EXPECT_EQ(after(unroll_matmuls, {matmul(x({500, 2}), x({2, 3}))}), "matmul");
}

TEST_F(Regrouping, SmallSiblingsAreBatched) {
  Value features = x({4, 24});
  Values towers;
  for (int i = 0; i < 3; ++i)
    towers.push_back(pointwise(Tanh, {linear(slice(features, 1, 8 * i, 8), 5)}));
  Value joined = concat(towers, 1);
  EXPECT_EQ(after(batch_siblings, {joined}), "concat matmul concat add tanh");
  EXPECT_EQ(count_after<prim::MatMul>(batch_siblings, {joined, towers[1]}), 3);
}

TEST_F(Regrouping, SiblingsStayApartIfStackingIsAllThatTheyWouldSave) {
  const auto part = [&] { return pointwise(Exp, {x({4, 8})}); };
  EXPECT_EQ(after(batch_siblings, {concat({part(), part(), part()}, 1)}), "exp exp exp concat");
}

TEST_F(Regrouping, OnlyChainsWithLargeIntermediatesAreTiled) {
  const auto block = [&](const Sym& rows) {
    Value a = x({rows, 64});
    return pointwise(Add, {linear(pointwise(Tanh, {linear(a, 256)}), 64), a});
  };
  EXPECT_EQ(count_after<prim::MatMul>(tile_chains, {block(4096)}), 8);
  EXPECT_EQ(count_after<prim::MatMul>(tile_chains, {block(1024)}), 2);
  graph().symbol_count = 1;
  EXPECT_EQ(count_after<prim::MatMul>(tile_chains, {block(Sym::symbol(0, {0, INT64_MAX}, 4096))}),
            2);
  Value hidden = linear(x({4096, 64}), 256);
  EXPECT_EQ(count_after<prim::MatMul>(tile_chains, {linear(hidden, 64), hidden}), 2);
}

TEST_F(Regrouping, BandsOfAnImageMustNotRepeatMuchWork) {
  Value wide = conv(x({1, 8, 128, 128}), w({64, 8, 3, 3}));
  EXPECT_EQ(count_after<prim::Convolution>(tile_chains, {conv(wide, w({8, 64, 3, 3}))}), 8);
  Value deep = x({1, 256, 64, 64});
  for (int layer = 0; layer < 4; ++layer) deep = conv(deep, w({256, 256, 3, 3}));
  EXPECT_EQ(count_after<prim::Convolution>(tile_chains, {deep}), 4);
}

}  // namespace
}  // namespace wootz
