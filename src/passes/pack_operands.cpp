#include "passes/pack_operands.h"

#include "graph/analysis.h"
#include "graph/layouts.h"
#include "graph/panels.h"
#include "graph/rewrite.h"
#include "graph/views.h"

namespace wootz {
namespace {

/// With fewer rows on the left, each element on the right is read only once or twice.
constexpr int64_t kRowsWorthPacking = 16;

/// With fewer columns on the right, transposing the left costs more than it saves.
constexpr int64_t kColumnsWorthTransposing = 256;

Value with_queries_innermost(GraphBuilder& b, Value bias) {
  const int last = bias->rank() - 1;
  Value distinct = first_slices(b, bias, [&](int axis) { return repeats_along(bias, axis); });
  return b.broadcast(with_innermost(b, distinct, last - 1), bias->shape);
}

}  // namespace

Value in_panels(GraphBuilder& b, Value right) {
  Value matrices = distinct_matrices(b, right);
  Value panels = cut_into_panels(b, matrices, kPanelWidth);
  return b.broadcast(join_panels(b, panels, matrices->shape.end()[-2], matrices->shape.back()),
                     right->shape);
}

bool is_transposed(Value matrix, const std::vector<std::vector<Sym>>& strides) {
  return typical_step(offset_in_memory(matrix, strides), matrix->rank() - 1) > 1;
}

Graph pack_operands(const Graph& graph) {
  const std::vector<bool> constant = find_constants(graph);
  const std::vector<std::vector<Sym>> strides = choose_strides(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, Values operands) -> Value {
    if (old->is<prim::MatMul>()) {
      Value right = old->operands[1];
      if (!constant[source_of(right)->id] && !is_transposed(right, strides) &&
          old->shape.end()[-2].bounds().max < kRowsWorthPacking) {
        return nullptr;
      }
      operands[1] = in_panels(b, operands[1]);
      if (old->shape.back().hint() >= kColumnsWorthTransposing &&
          is_transposed(old->operands[0], strides) && !overlaps(old->operands[0])) {
        operands[0] = b.materialize(operands[0]);
      }
    } else if (old->is<prim::Attention>() && operands.size() > 3 &&
               (!operands[3]->is<prim::View>() || !repeats_along(operands[3], old->rank() - 2))) {
      operands[3] = with_queries_innermost(b, operands[3]);
    }
    return copy_node(b, old, operands);
  });
}

Graph pack_constants(const Graph& graph) {
  const std::vector<bool> constant = find_constants(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (!old->is<prim::MatMul>() || !constant[source_of(old->operands[1])->id]) return nullptr;
    return copy_node(b, old, {operands[0], in_panels(b, operands[1])});
  });
}

}  // namespace wootz
