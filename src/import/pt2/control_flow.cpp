// Branches, loops and regions.
#include <algorithm>
#include <array>

#include "execute/host_call.h"
#include "import/pt2/higher_order.h"
#include "import/pt2/scope.h"
#include "tensor/addressing.h"
#include "tensor/complex.h"
#include "tensor/elementwise.h"

namespace wootz::pt2 {
namespace {

const Graph& as_graph(const Argument& argument, size_t input_count) {
  const Graph& graph = *as<std::shared_ptr<const Graph>>(argument);
  require(graph.inputs.size() == input_count, "a subgraph has {} inputs, but is given {}",
          graph.inputs.size(), input_count);
  return graph;
}

/// The results of control flow, each of the kind of its model.
Tensors results_like(const Tensors& models, GraphBuilder& graph, const Values& values) {
  Tensors results;
  for (Value value : values) {
    const Tensor model = models.at(results.size());
    const Tensor result = ops::from_real({graph, value}, model.dtype());
    results.push_back(model.is_number() ? number_in(result) : result);
  }
  return results;
}

/// Whether `size` has a meaning outside a subgraph whose own symbols start at `first_inner_symbol`.
bool is_known_outside(const Sym& size, int first_inner_symbol) {
  bool is_known = true;
  size.for_each_leaf([&](const AtomPtr& leaf) { is_known &= leaf->id < first_inner_symbol; });
  return is_known;
}

bool calls_host(const wootz::Graph& graph, std::string_view function) {
  return std::ranges::any_of(graph.nodes, [&](const auto& node) {
    const auto* call = node->template as<prim::HostCall>();
    return call != nullptr && call->function == function;
  });
}

}  // namespace

void Scope::lower_higher_order(const Node& node) {
  const std::string_view name = std::string_view(node.target).substr(node.target.find('.') + 1);
  if (name == "cond") {
    lower_cond(node);
  } else if (name == "while_loop") {
    lower_while(node);
  } else if (name == "map_impl") {
    lower_scan(node, {}, 1);
  } else if (name == "scan") {
    lower_scan(node, read_list(node, 1), 2);
  } else if (name == "associative_scan") {
    lower_associative_scan(node);
  } else if (name == "flex_attention") {
    lower_flex_attention(node);
  } else if (name == "wrap_with_set_grad_enabled") {
    lower_inline(node, 1, 2, autocasts_);
  } else if (name == "invoke_subgraph") {
    lower_inline(node, 0, 2, autocasts_);  // The subgraph's name comes between.
  } else if (name == "wrap_with_autocast") {
    // The arguments are the device, the dtype, whether it is enabled, and whether it caches.
    lower_inline(node, 4, 5,
                 as<Literal>(argument_at(node, 2)) == Literal(true) ||
                     (autocasts_ && as<Literal>(argument_at(node, 0)) != Literal("cpu")));
  } else {
    fail(ErrorKind::NotImplemented, "");
  }
}

void Scope::lower_inline(const Node& node, size_t graph_position, size_t first_operand,
                         bool autocasts) {
  const Argument& subgraph = argument_at(node, graph_position);
  require(first_operand <= node.inputs.size(), "{} has too few arguments", node.target);
  const auto operands = std::span(node.inputs).subspan(first_operand);
  const Graph& body = as_graph(subgraph, operands.size());
  Scope inner(translation_, builder_, body, autocasts);
  for (size_t i = 0; i < operands.size(); ++i)
    inner.bind(body.inputs[i], variable(operands[i].argument));
  inner.lower_nodes();
  std::vector<Variable> results;
  for (const Argument& output : body.outputs) {
    const auto* literal = output.as<Literal>();
    const bool is_none = literal != nullptr && *literal == Literal();
    results.push_back(is_none ? Variable(0, nullptr) : inner.variable(output));
  }
  bind_results(node, std::move(results));
}

Tensors Scope::read_list(const Node& node, size_t position) {
  Tensors values;
  for (const Argument& item : as<std::vector<Argument>>(argument_at(node, position)))
    values.push_back(variable(item).read());
  return values;
}

Tensors Scope::lower_subgraph(const Node& node, size_t position, GraphBuilder& builder,
                              const Tensors& inputs) {
  const Graph& body = as_graph(argument_at(node, position), inputs.size());
  const LayoutPremises layout{operand_premises(node, &LayoutPremises::order),
                              operand_premises(node, &LayoutPremises::strides),
                              operand_premises(node, &LayoutPremises::place)};
  Scope inner(translation_, builder, body, autocasts_);
  std::vector<Variable> variables;
  for (size_t i = 0; i < inputs.size(); ++i) {
    variables.emplace_back(inputs[i], inner.meta(body.inputs[i])).set_layout_premises(layout);
    inner.bind(body.inputs[i], variables.back());
  }
  inner.lower_nodes();
  Tensors results;
  for (const Argument& output : body.outputs) results.push_back(inner.variable(output).read());
  for (const Variable& operand : variables) operand.expose();
  builder_.graph().symbol_count = builder.graph().symbol_count;
  support_only(std::ranges::none_of(variables, &Variable::was_written),
               "a subgraph writes to one of its operands");
  return results;
}

void Scope::bind_new_results(const Node& node, const Tensors& values) {
  require(values.size() == node.outputs.size(), "{} has the wrong number of results", node.target);
  std::vector<Variable> results;
  for (const Tensor x : values) results.emplace_back(x, meta(node.outputs[results.size()]));
  bind_results(node, std::move(results));
}

void Scope::lower_cond(const Node& node) {
  Value predicate = ops::truth(variable(argument_at(node, 0)).read()).reshape({}).value();
  const Tensors operands = read_list(node, 3);
  const int first_inner_symbol = builder_.graph().symbol_count;
  std::array<std::optional<Nested>, 2> branches;
  std::array<Tensors, 2> results;
  const auto lower_branches = [&] {
    for (size_t i = 0; i < branches.size(); ++i) {
      Nested& branch = branches[i].emplace(builder_, operands);
      results[i] = lower_subgraph(node, 1 + i, branch.builder, branch.inputs);
    }
  };
  const auto choose = [&] {
    return builder_.cond(predicate, branches[0]->builder.finish(), branches[1]->builder.finish(),
                         branches[0]->arguments);
  };
  lower_branches();
  require(results[0].size() == results[1].size(),
          "the branches of a cond differ in their number of results");

  // Room is made for the results before a branch runs. So where a size depends on the branch, a
  // first cond finds it, of which only what the sizes need is left once dead nodes are gone.
  std::vector<Shape> shapes;
  std::vector<std::pair<size_t, int>> unknown;
  for (size_t i = 0; i < results[0].size(); ++i) {
    const Shape& shape = shapes.emplace_back(results[0][i].shape());
    require(results[1][i].shape().size() == shape.size(), "the branches differ in result {}", i);
    for (int d = 0; d < std::ssize(shape); ++d) {
      const Sym other = results[1][i].size(d);
      if (shape[d] == other && is_known_outside(other, first_inner_symbol)) continue;
      unknown.emplace_back(i, d);
      for (size_t side = 0; side < branches.size(); ++side) {
        const Sym size = results[side][i].size(d);
        support_only(is_known_outside(size, first_inner_symbol) ||
                         !calls_host(branches[side]->builder.graph(), kDrawSeed),
                     "a branch draws random numbers, and its size depends on data");
        branches[side]->give(Tensor::number(branches[side]->builder, size));
      }
    }
  }
  if (!unknown.empty()) {
    const Values sizes = choose();
    for (size_t k = 0; k < unknown.size(); ++k) {
      const auto [i, d] = unknown[k];
      const Sym larger = max(shapes[i][d], results[1][i].size(d));
      shapes[i][d] = ops::read_size({builder_, sizes[k]}, {0, larger.bounds().max}, larger.hint());
    }
    lower_branches();
  }
  for (size_t side = 0; side < branches.size(); ++side) {
    for (size_t i = 0; i < shapes.size(); ++i)
      branches[side]->give(results[side][i], results[0][i].dtype(), shapes[i]);
  }
  bind_new_results(node, results_like(results[0], builder_, choose()));
}

void Scope::lower_while(const Node& node) {
  const Tensors carried = read_list(node, 2);
  const Tensors operands = carried + read_list(node, 3);
  Nested test(builder_, operands, carried.size());
  const Tensors proceeds = lower_subgraph(node, 0, test.builder, test.inputs);
  Nested body(builder_, operands, carried.size());
  const Tensors next = lower_subgraph(node, 1, body.builder, body.inputs);
  require(proceeds.size() == 1 && next.size() == carried.size(),
          "a while_loop has the wrong number of results");
  test.give(ops::truth(proceeds[0]).reshape({}));
  for (size_t i = 0; i < next.size(); ++i)
    body.give(next[i], carried[i].dtype(), carried[i].shape());
  const Values results =
      builder_.while_loop(test.builder.finish(), body.builder.finish(), body.arguments);
  bind_new_results(node, results_like(carried, builder_, results));
}

/// A loop that also carries its count of steps, and the stacks that each step writes a slice of.
void Scope::lower_scan(const Node& node, const Tensors& carried, size_t sequences_position) {
  const Tensors sequences = read_list(node, sequences_position);
  const Tensors fixed = read_list(node, sequences_position + 1);
  require(!sequences.empty(), "{} needs a tensor to go along", node.target);
  const Sym length = sequences[0].size(0);
  for (const Tensor x : sequences)
    ops::check(builder_, equal(x.size(0), length), "the tensors of {} differ in length",
               node.target);

  // A step's inputs are the count, then `carried`, the stacks, `sequences` and `fixed`.
  const auto lower_step = [&](Nested& step, const Sym& position) {
    const auto first = step.inputs.begin() + 1;
    const auto last = step.inputs.end() - std::ssize(fixed);
    Tensors inputs(first, first + std::ssize(carried));
    for (auto x = last - std::ssize(sequences); x != last; ++x)
      inputs.push_back(x->select(0, position));
    return lower_subgraph(node, 0, step.builder, inputs + Tensors(last, step.inputs.end()));
  };
  Tensors state = Tensors{ops::full(builder_, DType::Int64, {}, 0)} + carried;
  const int first_inner_symbol = builder_.graph().symbol_count;
  Nested trial(builder_, state + sequences + fixed, state.size());
  const Tensors samples = lower_step(trial, 0);
  require(samples.size() >= carried.size(), "{} has too few results", node.target);
  for (const Tensor sample : std::span(samples).subspan(carried.size())) {
    Shape shape{length};
    for (const Sym& size : sample.shape()) {
      support_only(is_known_outside(shape.emplace_back(size), first_inner_symbol),
                   "the shape of a step's result depends on data");
    }
    state.push_back(ops::full(builder_, sample.dtype(), shape, 0));
  }

  Nested body(builder_, state + sequences + fixed, state.size());
  const Sym position = ops::read_size(body.inputs[0], {0, length.bounds().max}, 0);
  const Tensors results = lower_step(body, position);
  body.give(body.inputs[0] + 1);
  for (size_t i = 1; i < state.size(); ++i) {
    Tensor next = results[i - 1];
    if (i > carried.size()) {
      const auto slot = [&](Tensor stack) { return stack.select(0, position); };
      next = ops::from_real(
          ops::write_through(ops::as_real(body.inputs[i]), slot, ops::as_real(next)), next.dtype());
    }
    body.give(next, state[i].dtype(), state[i].shape());
  }
  Nested test(builder_, state + sequences + fixed, state.size());
  test.give(test.inputs[0] < Tensor::number(test.builder, length));
  builder_.graph().symbol_count = test.builder.graph().symbol_count;
  const Values values =
      builder_.while_loop(test.builder.finish(), body.builder.finish(), body.arguments);
  const Tensors finals = results_like(state, builder_, values);
  bind_new_results(node, {finals.begin() + 1, finals.end()});
}

}  // namespace wootz::pt2
