#include "passes/reduce_thin_products.h"

#include "graph/analysis.h"
#include "graph/layouts.h"
#include "graph/rewrite.h"
#include "passes/pack_operands.h"

namespace wootz {

Graph reduce_thin_products(const Graph& graph) {
  const std::vector<bool> constant = find_constants(graph);
  const std::vector<std::vector<Sym>> strides = choose_strides(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (old->primitive != Primitive(prim::MatMul{})) return nullptr;
    const int rows = old->rank() - 2;
    Value matrix = old->operands[1];
    const bool packs_for_one_row =
        old->shape[rows] == 1 && !constant[source_of(matrix)->id] && is_transposed(matrix, strides);
    if (old->shape.back() != 1 && !packs_for_one_row) return nullptr;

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
