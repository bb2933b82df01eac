// Builds small graphs, and tells what a pass makes of them.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "base/format.h"
#include "graph/builder.h"
#include "graph/rewrite.h"

namespace wootz {

using enum ScalarOp;

class Passes : public testing::Test, public GraphBuilder {
 protected:
  Value x(const Shape& shape, DType dtype = DType::Float32) { return input("x", dtype, shape); }
  Value w(const Sizes& shape) { return weight("w", Buffer::zeros(DType::Float32, shape)); }
  Value conv(Value image, Value filter, int64_t stride = 1, int64_t groups = 1) {
    return convolution(image, filter, {{stride, stride}, {1, 1}, {1, 1}, {1, 1}, groups});
  }
  Value per_channel(ScalarOp op, Value y, Value vector) {
    return pointwise(op, {y, view(vector, y->shape, {Sym::variable(1, y->shape[1])})});
  }
  Value softmax(Value scores) {
    const std::vector<int> last{scores->rank() - 1};
    Value exps = pointwise(
        Exp,
        {pointwise(Sub, {scores, broadcast(reduce(ReduceOp::Max, scores, last), scores->shape)})});
    return pointwise(Div, {exps, broadcast(reduce(ReduceOp::Sum, exps, last), scores->shape)});
  }

  /// A copy of the graph, without what the results do not need.
  Graph returning(const Values& results) {
    graph().outputs.clear();
    for (Value result : results) graph().outputs.push_back({"y", result});
    return rewrite(graph(), [](GraphBuilder&, Value, const Values&) { return nullptr; });
  }
  /// The primitives that compute something, after the pass.
  std::string after(Graph (*pass)(const Graph&), const Values& results) {
    const Graph result = pass(returning(results));
    verify(result);
    std::vector<std::string> names;
    for (const auto& node : result.nodes) {
      if (!node->is<prim::Input, prim::Weight, prim::View, prim::Full>())
        names.push_back(name_of(node->primitive));
    }
    return join(names, " ");
  }
};

}  // namespace wootz
