#include "passes/hoist_packing.h"

#include <algorithm>
#include <unordered_map>

#include "graph/analysis.h"
#include "graph/rewrite.h"

namespace wootz {
namespace {

using Subgraph = std::shared_ptr<const Graph>;

/// The graphs of one Cond or While, which all take the same arguments.
class Hoister {
 public:
  Hoister(GraphBuilder& outer, Values arguments, std::vector<bool> constant_arguments)
      : outer_(outer),
        arguments_(std::move(arguments)),
        constant_arguments_(std::move(constant_arguments)) {}

  /// Rewrites the graphs, and returns the arguments that they now take after the others.
  Values hoist(const std::vector<Subgraph*>& graphs) {
    for (const Subgraph* graph : graphs) copy_constants_out(**graph);
    for (Subgraph* graph : graphs) *graph = std::make_shared<const Graph>(with_new_inputs(**graph));
    return hoisted_;
  }

 private:
  void copy_constants_out(const Graph& graph) {
    const std::vector<bool> constant = find_constants(graph, constant_arguments_);
    Values copies(graph.nodes.size());
    for (const auto& node : graph.nodes) {
      if (!constant[node->id]) continue;
      const auto* input = node->as<prim::Input>();
      copies[node->id] = input != nullptr
                             ? arguments_[input->index]
                             : copy_node(outer_, node.get(), operands_in(copies, *node));
      if (!node->is<prim::Materialize>()) continue;
      numbers_[node.get()] = hoisted_.size();
      hoisted_.push_back(copies[node->id]);
    }
  }

  Graph with_new_inputs(const Graph& graph) const {
    GraphBuilder b;
    Values copies(graph.nodes.size());
    for (const auto& [name, input] : graph.inputs)
      copies[input->id] = b.input(name, input->dtype, input->shape);
    Values packed;
    for (Value value : hoisted_) packed.push_back(b.input("packed", value->dtype, value->shape));
    for (const auto& node : graph.nodes) {
      if (node->is<prim::Input>()) continue;
      b.set_origin(node->origin);
      const auto found = numbers_.find(node.get());
      copies[node->id] = found != numbers_.end()
                             ? packed[found->second]
                             : copy_node(b, node.get(), operands_in(copies, *node));
    }
    for (const auto& [name, value] : graph.outputs)
      b.graph().outputs.push_back({name, copies[value->id]});
    remove_dead_nodes(b.graph());
    return b.finish();
  }

  GraphBuilder& outer_;
  Values arguments_;
  std::vector<bool> constant_arguments_;
  Values hoisted_;
  std::unordered_map<Value, size_t> numbers_;
};

}  // namespace

Graph hoist_packing(const Graph& graph) {
  const std::vector<bool> constant = find_constants(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, Values operands) -> Value {
    if (!old->is<prim::Cond, prim::While>()) return nullptr;
    Primitive primitive = old->primitive;
    auto* cond = std::get_if<prim::Cond>(&primitive);
    auto* loop = std::get_if<prim::While>(&primitive);
    const int first = cond != nullptr ? 1 : 0;
    std::vector<bool> is_constant;
    for (Value argument : std::span(old->operands).subspan(first))
      is_constant.push_back(loop != nullptr || constant[argument->id]);
    if (loop != nullptr) std::fill_n(is_constant.begin(), loop->body->outputs.size(), false);

    const Values hoisted =
        Hoister(b, Values(operands.begin() + first, operands.end()), is_constant)
            .hoist(cond != nullptr ? std::vector{&cond->then_branch, &cond->else_branch}
                                   : std::vector{&loop->test, &loop->body});
    operands.insert(operands.end(), hoisted.begin(), hoisted.end());
    return b.add(primitive, operands, old->dtype, old->shape);
  });
}

}  // namespace wootz
