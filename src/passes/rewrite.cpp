#include "passes/rewrite.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/overloaded.h"

namespace wootz {
namespace {

bool varies_by_itself(const Node& node) {
  return !is_static(node.shape) ||
         std::visit(Overloaded{
                        [](const prim::Iota& p) { return has_symbols({p.expression}); },
                        [](const prim::View& p) { return has_symbols(p.position); },
                        [](const prim::Pad& p) { return has_symbols(p.before); },
                        [](const prim::Gather& p) { return has_symbols(p.addressing.position); },
                        [](const prim::Scatter& p) { return has_symbols(p.addressing.position); },
                        [&](const auto&) {
                          return node.has_effect() ||
                                 node.is<prim::Input, prim::Cond, prim::While>();
                        },
                    },
                    node.primitive);
}

}  // namespace

bool has_symbols(const std::vector<Sym>& expressions) {
  bool found = false;
  for (const Sym& expression : expressions) {
    expression.for_each_leaf(
        [&](const AtomPtr& leaf) { found |= leaf->kind == Atom::Kind::Symbol; });
  }
  return found;
}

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

std::vector<int> count_users(const Graph& graph) {
  std::vector<int> users(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    for (Value operand : node->operands) ++users[operand->id];
  }
  for (const NamedValue& output : graph.outputs) ++users[output.value->id];
  for (const Mutation& mutation : graph.mutations) ++users[mutation.value->id];
  return users;
}

std::vector<bool> find_constants(const Graph& graph, const std::vector<bool>& constant_inputs) {
  std::vector<bool> constant(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    constant[node->id] =
        std::ranges::all_of(node->operands, [&](Value x) { return constant[x->id]; }) &&
        !varies_by_itself(*node);
    const auto* input = node->as<prim::Input>();
    if (input != nullptr && !constant_inputs.empty())
      constant[node->id] = constant_inputs[input->index];
  }
  return constant;
}

bool repeats_along(Value value, int axis) {
  if (const auto* iota = value->as<prim::Iota>()) return !iota->expression.uses_variable(axis);
  if (const auto* view = value->as<prim::View>()) {
    return std::ranges::none_of(view->position,
                                [&](const Sym& at) { return at.uses_variable(axis); });
  }
  return value->is<prim::Full>();
}

bool varies_only_along(Value value, int axis) {
  for (int d = 0; d < value->rank(); ++d) {
    if (d != axis && value->shape[d] != 1 && !repeats_along(value, d)) return false;
  }
  return true;
}

Value vector_along(GraphBuilder& b, Value value, int axis) {
  const Sym& length = value->shape[axis];
  if (const auto* full = value->as<prim::Full>())
    return b.full(value->dtype, {length}, full->value);
  Index position(value->shape.size(), 0);
  position[axis] = Sym::variable(0, length);
  return b.view(value, {length}, position);
}

Value spread_along(GraphBuilder& b, Value vector, const Shape& shape, int axis) {
  return b.view(vector, shape, {Sym::variable(axis, shape[axis])});
}

Value with_innermost(GraphBuilder& b, Value x, int axis) {
  std::vector<int> order(x->shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> back = order;
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  std::rotate(back.begin() + axis, back.end() - 1, back.end());
  return b.permute(b.materialize(b.permute(x, order)), back);
}

Value first_slices(GraphBuilder& b, Value value, const std::function<bool(int)>& shrink) {
  Shape shape = value->shape;
  for (int d = 0; d < value->rank(); ++d) {
    // An axis of size 0 or 1 has no coordinate, and so only seems to repeat.
    if (shape[d].bounds().max > 1 && shrink(d)) shape[d] = 1;
  }
  return b.view(value, shape, coordinates(shape));
}

}  // namespace wootz
