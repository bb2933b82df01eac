#include "passes/hasten_outputs.h"

#include <algorithm>

#include "graph/rewrite.h"

namespace wootz {

Graph hasten_outputs(const Graph& graph) {
  Graph result = rewrite(graph, [](GraphBuilder&, Value, const Values&) { return nullptr; });
  std::vector<bool> moves(result.nodes.size());
  for (const NamedValue& output : result.outputs) {
    Values chain;
    Value source = output.value;
    for (; source->is<prim::View, prim::Materialize>(); source = source->operands[0])
      chain.push_back(source);
    if (source->is<prim::Input, prim::Weight, prim::Full, prim::Iota>()) continue;
    for (Value link : chain) moves[link->id] = true;
  }
  // A view may rest on a check, or on a size that a step has read.
  int barrier = 0;
  std::vector<int> turn;
  for (const auto& node : result.nodes) {
    turn.push_back(moves[node->id] ? std::max(turn[node->operands[0]->id], barrier) : node->id);
    if (node->has_effect() || node->is_step()) barrier = node->id;
  }
  std::ranges::stable_sort(result.nodes, {}, [&](const auto& node) { return turn[node->id]; });
  for (size_t id = 0; id < result.nodes.size(); ++id) result.nodes[id]->id = static_cast<int>(id);
  return result;
}

}  // namespace wootz
