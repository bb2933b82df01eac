#include "passes/split_constants.h"

#include "graph/analysis.h"
#include "graph/rewrite.h"

namespace wootz {
namespace {

std::string label_of(Value value) {
  const auto* weight = value->as<prim::Weight>();
  return weight != nullptr ? weight->name : format("constant{}", value->id);
}

/// Copies the `wanted` nodes in order; one for which `enters` holds becomes a new input.
/// Returns each node's copy.
Values copy_part(GraphBuilder& b, const Graph& graph, const std::vector<bool>& wanted,
                 const std::function<bool(Value)>& enters) {
  Values copies(graph.nodes.size());
  for (const auto& [name, input] : graph.inputs) {
    if (wanted[input->id]) copies[input->id] = b.input(name, input->dtype, input->shape);
  }
  for (const auto& node : graph.nodes) {
    if (!wanted[node->id] || node->is<prim::Input>()) continue;
    b.set_origin(node->origin);
    const Values operands = operands_in(copies, *node);
    copies[node->id] = enters(node.get())
                           ? b.input(label_of(node.get()), node->dtype, node->shape)
                           : b.add(node->primitive, operands, node->dtype, node->shape);
  }
  return copies;
}

}  // namespace

SplitGraph split_constants(const Graph& graph, bool fold) {
  const std::vector<bool> constant = find_constants(graph);
  // A number for a host call is stored, so that a GPU's model need not fetch it from the device.
  std::vector<bool> is_passed_number(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    if (!node->is<prim::HostCall>()) continue;
    for (Value operand : node->operands) is_passed_number[operand->id] = operand->shape.empty();
  }
  // Views and generated values cost nothing where they are used, and may be far larger stored.
  const auto is_prepared = [&](Value x) {
    const bool is_free = x->is<prim::View, prim::Full, prim::Iota>() && !is_passed_number[x->id];
    return fold ? constant[x->id] && !is_free : x->is<prim::Weight>();
  };

  std::vector<bool> in_main(graph.nodes.size());
  std::vector<bool> in_prepare(graph.nodes.size());
  for (const NamedValue& output : graph.outputs) in_main[output.value->id] = true;
  for (const Mutation& mutation : graph.mutations) in_main[mutation.value->id] = true;
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    Value node = graph.nodes[id].get();
    if (node->has_effect() || node->is<prim::Input>()) in_main[id] = true;
    if (in_main[id] && is_prepared(node)) in_prepare[id] = true;
    for (Value operand : node->operands) {
      if (in_prepare[id]) in_prepare[operand->id] = true;
      if (in_main[id] && !is_prepared(node)) in_main[operand->id] = true;
    }
  }

  SplitGraph split;
  GraphBuilder prepare;
  const Values prepared = copy_part(prepare, graph, in_prepare, [&](Value x) {
    if (const auto* weight = x->as<prim::Weight>()) split.weights.push_back(weight->data);
    return x->is<prim::Weight>();
  });
  GraphBuilder main;
  const Values copies = copy_part(main, graph, in_main, [&](Value x) {
    if (is_prepared(x)) prepare.graph().outputs.push_back({label_of(x), prepared[x->id]});
    return is_prepared(x);
  });
  split.prepare = prepare.finish();
  split.main = main.finish();
  split.main.symbol_count = graph.symbol_count;
  for (const auto& [name, value] : graph.outputs)
    split.main.outputs.push_back({name, copies[value->id]});
  for (const auto& [input, value] : graph.mutations)
    split.main.mutations.push_back({input, copies[value->id]});
  return split;
}

}  // namespace wootz
