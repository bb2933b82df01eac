#include "passes/thin_products.h"

#include "graph/analysis.h"
#include "graph/layouts.h"
#include "graph/rewrite.h"
#include "passes/pack_operands.h"

namespace wootz {

Graph turn_thin_products(const Graph& graph) {
  constexpr int64_t kMostRows = 16;
  constexpr int64_t kFewestColumns = 64;
  const std::vector<bool> constant = find_constants(graph);
  const std::vector<std::vector<Sym>> strides = choose_strides(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (old->primitive != Primitive(prim::MatMul{})) return nullptr;
    const int rows = old->rank() - 2;
    Value matrix = old->operands[1];
    if (old->shape[rows].bounds().max > kMostRows || old->shape.back().hint() < kFewestColumns ||
        constant[source_of(matrix)->id] || !is_transposed(matrix, strides) ||
        matrix->dtype != old->dtype || overlaps(matrix)) {
      return nullptr;
    }
    const auto turned = [&](Value x) { return b.transpose(x, rows, rows + 1); };
    Value left = turned(operands[1]);
    return turned(b.matmul(left, turned(operands[0])));
  });
}

Graph reduce_thin_products(const Graph& graph) {
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (old->primitive != Primitive(prim::MatMul{}) || old->shape.back() != 1) return nullptr;
    const int rows = old->rank() - 2;
    Shape shape = old->shape;
    shape.push_back(operands[0]->shape.back());
    const Index at = coordinates(shape);
    const auto factor = [&](Value x, const Sym& row, const Sym& column) {
      Index position(at.begin(), at.begin() + rows);
      position.insert(position.end(), {row, column});
      return b.view(b.cast(x, old->dtype), shape, position);
    };
    Value products = b.pointwise(ScalarOp::Mul, {factor(operands[0], at[rows], at.back()),
                                                 factor(operands[1], at.back(), at[rows + 1])});
    return b.reshape(b.reduce(ReduceOp::Sum, products, {old->rank()}), old->shape);
  });
}

}  // namespace wootz
