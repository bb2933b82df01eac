#include "graph/analysis.h"

#include <algorithm>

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

std::vector<int> count_users(const Graph& graph) {
  std::vector<int> users(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    for (Value operand : node->operands) ++users[operand->id];
  }
  for (const NamedValue& output : graph.outputs) ++users[output.value->id];
  for (const Mutation& mutation : graph.mutations) ++users[mutation.value->id];
  return users;
}

bool has_symbols(const std::vector<Sym>& expressions) {
  bool found = false;
  for (const Sym& expression : expressions) {
    expression.for_each_leaf(
        [&](const AtomPtr& leaf) { found |= leaf->kind == Atom::Kind::Symbol; });
  }
  return found;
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

Index position_in_source(Value x) {
  const auto* view = x->as<prim::View>();
  return view != nullptr ? view->position : coordinates(x->shape);
}

bool overlaps(Value x) {
  return element_count(x->shape).hint() > element_count(source_of(x)->shape).hint();
}

const prim::Weight* weight_behind(Value x) {
  while (x->is<prim::View, prim::Cast>()) x = x->operands[0];
  return x->as<prim::Weight>();
}

bool looks_up_rows(Value x) {
  const auto* gather = x->as<prim::Gather>();
  return gather != nullptr && gather->addressing.axes == std::vector{0} &&
         x->operands[0]->rank() == 2 && (x->dtype == DType::Float32 || is_half(x->dtype));
}

bool works_by_element(const Graph& graph) {
  return std::ranges::all_of(graph.nodes, [](const std::unique_ptr<Node>& node) {
    return node->is<prim::Input, prim::Full, prim::Iota, prim::Pointwise, prim::Cast, prim::Bitcast,
                    prim::View, prim::Gather, prim::Materialize>();
  });
}

bool applies(Value x, ScalarOp op) { return x->primitive == Primitive(prim::Pointwise{op}); }

bool takes_dot_products(const Graph& graph, prim::Packing packing) {
  return std::ranges::any_of(graph.nodes, [&](const std::unique_ptr<Node>& node) {
    return node->primitive == Primitive(prim::MatMul{packing}) &&
           node->operands[0]->dtype != DType::Float32;
  });
}

}  // namespace wootz
