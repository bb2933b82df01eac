#include "graph/rewrite.h"

#include <algorithm>

#include "base/error.h"
#include "graph/analysis.h"

namespace wootz {

Values operands_in(const Values& copies, const Node& node) {
  Values operands;
  operands.reserve(node.operands.size());
  for (Value operand : node.operands) operands.push_back(copies[operand->id]);
  return operands;
}

Value copy_node(GraphBuilder& b, Value old, const Values& operands) {
  if (const auto* view = old->as<prim::View>())
    return b.view(operands[0], old->shape, view->position);
  return b.add(old->primitive, operands, old->dtype, old->shape);
}

Values Copies::operands_of(Value old) const { return operands_in(copies_, *old); }

Graph rewrite(const Graph& graph, const Rule& rule) {
  return rewrite_widely(graph, [&](GraphBuilder& b, Value old, const Copies& copy) {
    return rule(b, old, copy.operands_of(old));
  });
}

Graph rewrite_widely(const Graph& graph, const WideRule& rule) {
  GraphBuilder b;
  Copies copy;
  for (const auto& node : graph.nodes) {
    Value old = node.get();
    b.set_origin(old->origin);
    Value replacement = old->is<prim::Input>() ? nullptr : rule(b, old, copy);
    copy.push_back(replacement != nullptr ? replacement : copy_node(b, old, copy.operands_of(old)));
    WOOTZ_ASSERT(copy(old)->dtype == old->dtype && copy(old)->rank() == old->rank());
  }
  Graph result = b.finish();
  result.symbol_count = graph.symbol_count;
  for (const auto& [name, value] : graph.inputs) result.inputs.push_back({name, copy(value)});
  for (const auto& [name, value] : graph.outputs) result.outputs.push_back({name, copy(value)});
  for (const auto& [input, value] : graph.mutations)
    result.mutations.push_back({input, copy(value)});
  remove_dead_nodes(result);
  return result;
}

void copy_into(GraphBuilder& b, const Graph& graph, const Values& inputs, const Rule& rule) {
  Values copies;
  for (const auto& node : graph.nodes) {
    if (const auto* input = node->as<prim::Input>()) {
      copies.push_back(inputs.at(input->index));
      continue;
    }
    b.set_origin(node->origin);
    const Values operands = operands_in(copies, *node);
    Value replacement = rule(b, node.get(), operands);
    copies.push_back(replacement != nullptr ? replacement : copy_node(b, node.get(), operands));
  }
  b.set_origin(nullptr);
  Graph& result = b.graph();
  result.symbol_count = std::max(result.symbol_count, graph.symbol_count);
  for (const auto& [name, value] : graph.outputs)
    result.outputs.push_back({name, copies[value->id]});
  for (const auto& [input, value] : graph.mutations) {
    result.mutations.push_back({inputs.at(input)->as<prim::Input>()->index, copies[value->id]});
  }
}

void remove_dead_nodes(Graph& graph) {
  std::vector<int> users = count_users(graph);
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    std::unique_ptr<Node>& node = graph.nodes[id];
    if (users[id] > 0 || node->has_effect() || node->is<prim::Input>()) continue;
    for (Value operand : node->operands) --users[operand->id];
    node.reset();
  }
  std::erase(graph.nodes, nullptr);
  for (size_t id = 0; id < graph.nodes.size(); ++id) graph.nodes[id]->id = static_cast<int>(id);
}

Graph for_all_graphs(const Graph& graph, const std::function<Graph(const Graph&)>& pass) {
  Graph result = pass(graph);
  const auto descend = [&](std::shared_ptr<const Graph>& nested) {
    nested = std::make_shared<const Graph>(for_all_graphs(*nested, pass));
  };
  for (const auto& node : result.nodes) {
    if (auto* cond = std::get_if<prim::Cond>(&node->primitive)) {
      descend(cond->then_branch);
      descend(cond->else_branch);
    } else if (auto* loop = std::get_if<prim::While>(&node->primitive)) {
      descend(loop->test);
      descend(loop->body);
    }
  }
  return result;
}

}  // namespace wootz
