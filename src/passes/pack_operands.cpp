#include "passes/pack_operands.h"

#include <algorithm>

#include "graph/analysis.h"
#include "graph/layouts.h"
#include "graph/panels.h"
#include "graph/rewrite.h"
#include "graph/views.h"

namespace wootz {
namespace {

constexpr int64_t kRowsWorthStagingInLoops = 128;
/// With fewer columns on the right, transposing the left costs more than it saves.
constexpr int64_t kColumnsWorthTransposing = 256;

Value with_queries_innermost(GraphBuilder& b, Value bias) {
  const int last = bias->rank() - 1;
  Value distinct = first_slices(b, bias, [&](int axis) { return repeats_along(bias, axis); });
  return b.broadcast(with_innermost(b, distinct, last - 1), bias->shape);
}

/// Each panel of a weight that lies by rows touches all of its pages. In bands of rows, a large one
/// is read from its file piece by piece.
int64_t bands_for(Value right, const std::vector<std::vector<Sym>>& strides) {
  constexpr int64_t kBandBytes = int64_t{32} << 20;
  const prim::Weight* weight = weight_behind(right);
  const std::optional<int64_t> rows = right->shape.end()[-2].as_constant();
  if (weight == nullptr || !rows || is_transposed(right, strides)) return 1;
  return std::max<int64_t>(std::min(weight->data.size_in_bytes() / kBandBytes, *rows), 1);
}

/// Whether the matrix is in memory whoever reads it, with a stride of 1 along its rows or columns.
/// The template then copies it piece by piece, within the caches.
bool is_stored_plainly(Value matrix, const std::vector<int>& users,
                       const std::vector<std::vector<Sym>>& strides) {
  Value source = source_of(matrix);
  if (!source->is<prim::Input, prim::SideResult>() && users[source->id] == 1) return false;
  return plain_strides(offset_in_memory(matrix, strides), matrix->rank()).has_value();
}

bool has_bias(Value x) {
  const auto* forward = x->as<prim::AttentionForward>();
  return forward != nullptr ? forward->form.has_bias
                            : x->is<prim::Attention>() && x->operands.size() > 3;
}

/// In a loop, a product of few rows is better served by panels, which `hoist_packing` takes
/// outside.
Graph pack(const Graph& graph, bool is_nested) {
  const std::vector<bool> constant = find_constants(graph);
  const std::vector<int> users = count_users(graph);
  const std::vector<std::vector<Sym>> strides = choose_strides(graph);
  const auto is_staged = [&](Value product, int side) {
    Value x = product->operands[side];
    return (!is_nested || product->shape.end()[-2].hint() >= kRowsWorthStagingInLoops) &&
           !constant[source_of(x)->id] && x->dtype == product->dtype &&
           product->primitive == Primitive(prim::MatMul{}) && is_stored_plainly(x, users, strides);
  };
  return rewrite(graph, [&](GraphBuilder& b, Value old, Values operands) -> Value {
    if (old->is<prim::MatMul>()) {
      Value right = old->operands[1];
      if (!constant[source_of(right)->id] && !is_transposed(right, strides) &&
          old->shape.end()[-2].bounds().max < kRowsWorthPacking) {
        return nullptr;
      }
      if (!is_staged(old, 1)) operands[1] = in_panels(b, operands[1], bands_for(right, strides));
      if (old->shape.back().hint() >= kColumnsWorthTransposing && !is_staged(old, 0) &&
          is_transposed(old->operands[0], strides) && !overlaps(old->operands[0])) {
        operands[0] = b.materialize(operands[0]);
      }
    } else if (old->is<prim::ExpertMatMul>()) {
      Value narrow = before_widening(b, operands[1]);
      operands[1] = in_panels(b, narrow != nullptr ? narrow : operands[1]);
    } else if (has_bias(old) &&
               (!operands[3]->is<prim::View>() || !repeats_along(operands[3], old->rank() - 2))) {
      operands[3] = with_queries_innermost(b, operands[3]);
    }
    return copy_node(b, old, operands);
  });
}

}  // namespace

Value in_panels(GraphBuilder& b, Value right, int64_t bands) {
  Value matrices = distinct_matrices(b, right);
  // A lone matrix has the same recipe, whatever batch it is used in.
  if (const Shape lone(right->shape.end() - 2, right->shape.end());
      element_count(std::span(matrices->shape).first(matrices->rank() - 2)) == 1) {
    Index at = coordinates(lone);
    at.insert(at.begin(), matrices->rank() - 2, 0);
    matrices = b.view(matrices, lone, at);
  }
  Value panels = cut_into_panels(b, matrices, kPanelWidth, bands);
  return b.broadcast(join_panels(b, panels, matrices->shape.end()[-2], matrices->shape.back()),
                     right->shape);
}

bool is_transposed(Value matrix, const std::vector<std::vector<Sym>>& strides) {
  return typical_step(offset_in_memory(matrix, strides), matrix->rank() - 1) > 1;
}

Graph pack_operands(const Graph& graph) {
  return for_all_graphs(graph, [&](const Graph& part) { return pack(part, &part != &graph); });
}

Graph pack_constants(const Graph& graph) {
  const std::vector<bool> constant = find_constants(graph);
  const std::vector<std::vector<Sym>> strides = choose_strides(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (!old->is<prim::MatMul>() || !constant[source_of(old->operands[1])->id]) return nullptr;
    Value panels = in_panels(b, operands[1], bands_for(old->operands[1], strides));
    return copy_node(b, old, {operands[0], panels});
  });
}

}  // namespace wootz
