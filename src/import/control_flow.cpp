// Higher-order operators. Their arguments have no names, and their subgraphs take inputs by
// position.
#include <algorithm>

#include "import/scope.h"
#include "ops/elementwise.h"

namespace wootz::pt2 {
namespace {

using ops::require;
using ops::support_only;
using ops::Tensor;
using ops::Tensors;

const Argument& argument_at(const Node& node, size_t position) {
  require(position < node.inputs.size(), "{} has too few arguments", node.target);
  return node.inputs[position].argument;
}

template <class T>
const T& as(const Argument& argument) {
  const T* value = argument.as<T>();
  if (value == nullptr)
    fail(ErrorKind::Value, "a higher-order operator has an argument of the wrong kind");
  return *value;
}

const Graph& as_graph(const Argument& argument, size_t input_count) {
  const Graph& graph = *as<std::shared_ptr<const Graph>>(argument);
  require(graph.inputs.size() == input_count, "a subgraph has {} inputs, but is given {}",
          graph.inputs.size(), input_count);
  return graph;
}

/// The operands that a subgraph takes as inputs. Integers need none, because it shares the symbols.
Values tensor_operands(const Tensors& operands) {
  Values values;
  for (const Tensor x : operands) {
    if (!x.symbolic()) values.push_back(x.value());
  }
  return values;
}

/// Gives output `i` of a subgraph the form of `shape`, which it must equal when the model runs.
void conform_output(GraphBuilder& subgraph, size_t i, DType dtype, const Shape& shape) {
  Value& output = subgraph.graph().outputs[i].value;
  require(output->dtype == dtype && output->shape.size() == shape.size(),
          "result {} of a subgraph must be {}{}", i, dtype, shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    ops::check(subgraph, equal(output->shape[d], shape[d]),
               "result {} of a subgraph must have the shape {}", i, shape);
  }
  output = subgraph.view(output, shape, coordinates(shape));
}

}  // namespace

void Scope::lower_higher_order(const Node& node) {
  const std::string_view name = std::string_view(node.target).substr(node.target.find('.') + 1);
  if (name == "cond") {
    lower_cond(node);
  } else if (name == "while_loop") {
    lower_while(node);
  } else if (name == "wrap_with_set_grad_enabled") {
    lower_inline(node, 1, autocasts_);
  } else if (name == "wrap_with_autocast") {
    // The arguments are the device, the dtype, whether it is enabled, and whether it caches.
    lower_inline(node, 4,
                 as<Literal>(argument_at(node, 2)) == Literal(true) ||
                     (autocasts_ && as<Literal>(argument_at(node, 0)) != Literal("cpu")));
  } else {
    fail(ErrorKind::NotImplemented, "");
  }
}

void Scope::lower_inline(const Node& node, size_t graph_position, bool autocasts) {
  const Argument& subgraph = argument_at(node, graph_position);
  const auto operands = std::span(node.inputs).subspan(graph_position + 1);
  const Graph& body = as_graph(subgraph, operands.size());
  Scope inner(translation_, builder_, body, autocasts);
  for (size_t i = 0; i < operands.size(); ++i)
    inner.bind(body.inputs[i], variable(operands[i].argument));
  inner.lower_nodes();
  std::vector<Variable> results;
  for (const Argument& output : body.outputs) {
    results.push_back(output.as<Reference>() != nullptr ? inner.variable(output)
                                                        : Variable(0, nullptr));
  }
  bind_results(node, std::move(results));
}

GraphBuilder Scope::lower_subgraph(const Argument& subgraph, std::span<const Tensor> operands) {
  const Graph& body = as_graph(subgraph, operands.size());
  GraphBuilder builder;
  builder.graph().symbol_count = builder_.graph().symbol_count;
  Scope inner(translation_, builder, body, autocasts_);
  std::vector<Variable> inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Tensor outer = operands[i];
    const std::optional<Sym> integer = outer.symbolic();
    const Tensor input = integer ? Tensor::number(builder, *integer, outer.dtype())
                                 : Tensor(builder, builder.input("", outer.dtype(), outer.shape()));
    inner.bind(body.inputs[i], inputs.emplace_back(outer.is_number() ? input.as_number() : input,
                                                   inner.meta(body.inputs[i])));
  }
  inner.lower_nodes();
  for (const Argument& output : body.outputs)
    builder.graph().outputs.push_back({"", inner.variable(output).read().value()});
  builder_.graph().symbol_count = builder.graph().symbol_count;
  support_only(std::ranges::none_of(inputs, &Variable::was_written),
               "a subgraph writes to one of its operands");
  return builder;
}

void Scope::lower_cond(const Node& node) {
  const Tensor predicate = ops::truth(variable(argument_at(node, 0)).read()).reshape({});
  Tensors operands;
  for (const Argument& operand : as<std::vector<Argument>>(argument_at(node, 3)))
    operands.push_back(variable(operand).read());
  const int first_inner_symbol = builder_.graph().symbol_count;
  GraphBuilder then_branch = lower_subgraph(argument_at(node, 1), operands);
  GraphBuilder else_branch = lower_subgraph(argument_at(node, 2), operands);
  const std::vector<NamedValue>& outputs = then_branch.graph().outputs;
  require(
      outputs.size() == node.outputs.size() && else_branch.graph().outputs.size() == outputs.size(),
      "the branches of a cond differ in their number of results");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorMeta* recorded = meta(node.outputs[i]);
    support_only(recorded != nullptr, "a branch returns a number; return a tensor");
    const Shape& shape = outputs[i].value->shape;
    bool is_fixed = shape == else_branch.graph().outputs[i].value->shape ||
                    std::ranges::all_of(recorded->sizes,
                                        [](const Size& size) { return size.hint.has_value(); });
    for (const Sym& size : shape)
      size.for_each_leaf([&](const AtomPtr& leaf) { is_fixed &= leaf->id < first_inner_symbol; });
    support_only(is_fixed, "the shape of a result depends on the branch taken");
    conform_output(else_branch, i, outputs[i].value->dtype, shape);
  }
  std::vector<Variable> results;
  for (Value value : builder_.cond(predicate.value(), then_branch.finish(), else_branch.finish(),
                                   tensor_operands(operands))) {
    results.emplace_back(Tensor(builder_, value), meta(node.outputs[results.size()]));
  }
  bind_results(node, std::move(results));
}

void Scope::lower_while(const Node& node) {
  Tensors operands;
  for (const Argument& operand : as<std::vector<Argument>>(argument_at(node, 2)))
    operands.push_back(variable(operand).read());
  support_only(std::ranges::none_of(operands, &Tensor::is_number),
               "the loop carries a number; carry a tensor");
  const size_t carried = operands.size();
  for (const Argument& operand : as<std::vector<Argument>>(argument_at(node, 3)))
    operands.push_back(variable(operand).read());

  GraphBuilder test = lower_subgraph(argument_at(node, 0), operands);
  GraphBuilder body = lower_subgraph(argument_at(node, 1), operands);
  require(test.graph().outputs.size() == 1 && body.graph().outputs.size() == carried &&
              node.outputs.size() == carried,
          "a while_loop has the wrong number of results");
  Value& proceeds = test.graph().outputs[0].value;
  proceeds = ops::truth({test, proceeds}).reshape({}).value();
  for (size_t i = 0; i < carried; ++i)
    conform_output(body, i, operands[i].dtype(), operands[i].shape());
  std::vector<Variable> results;
  for (Value value : builder_.while_loop(test.finish(), body.finish(), tensor_operands(operands))) {
    results.emplace_back(Tensor(builder_, value), meta(node.outputs[results.size()]));
  }
  bind_results(node, std::move(results));
}

}  // namespace wootz::pt2
