#include "passes/trained_attention.h"

#include <unordered_map>
#include <unordered_set>

#include "graph/rewrite.h"
#include "tensor/attention.h"

namespace wootz {

Graph drop_log_sums(const Graph& graph) {
  std::unordered_set<Value> with_sides;
  for (const auto& node : graph.nodes) {
    if (node->is<prim::SideResult>()) with_sides.insert(node->operands[0]);
  }
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    const auto* forward = old->as<prim::AttentionForward>();
    if (forward == nullptr || forward->form.dropout != 0 || with_sides.contains(old))
      return nullptr;
    return b.add(forward->form.attention, operands, old->dtype, old->shape);
  });
}

Graph write_out_attention(const Graph& graph) {
  std::unordered_map<Value, ops::Tensors> results;
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (const auto* side = old->as<prim::SideResult>())
      return results.at(old->operands[0]).at(side->index + 1).value();
    const prim::TrainedAttention* form = trained_attention(old->primitive);
    if (form == nullptr) return nullptr;
    ops::TrainedAttention attention{*form, {}};
    ops::Tensors rest;
    for (size_t i = 0; i < operands.size(); ++i)
      (i < form->operand_count() ? attention.operands : rest).emplace_back(b, operands[i]);
    results[old] =
        rest.empty() ? attention.forward_written_out() : attention.backward_written_out(rest);
    return results[old][0].value();
  });
}

}  // namespace wootz
