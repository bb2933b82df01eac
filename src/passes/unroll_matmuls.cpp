#include "passes/unroll_matmuls.h"

#include "graph/rewrite.h"

namespace wootz {
namespace {

constexpr int64_t kMostDepth = 4;
/// A larger result repays the template's launch and the packing of its operand.
constexpr int64_t kMostElements = 1024;

}  // namespace

Graph unroll_matmuls(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (!old->is<prim::MatMul>()) return nullptr;
    const std::optional<int64_t> depth = operands[0]->shape.back().as_constant();
    if (!depth || *depth > kMostDepth || element_count(old->shape).bounds().max > kMostElements)
      return nullptr;
    const auto factor = [&](Value matrix, int axis, int64_t step) {
      return b.broadcast(b.slice(matrix, axis, step, 1), old->shape);
    };
    Value sum = b.full_like(old, 0);
    for (int64_t step = 0; step < *depth; ++step) {
      Value product = b.pointwise(ScalarOp::Mul, {factor(operands[0], old->rank() - 1, step),
                                                  factor(operands[1], old->rank() - 2, step)});
      sum = b.pointwise(ScalarOp::Add, {sum, product});
    }
    return sum;
  });
}

}  // namespace wootz
