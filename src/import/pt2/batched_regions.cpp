// `vmap`, which an export records as the steps that enter and leave it, and `associative_scan`.
#include <algorithm>

#include "import/pt2/higher_order.h"
#include "import/pt2/scope.h"
#include "tensor/addressing.h"
#include "tensor/elementwise.h"
#include "tensor/iteration.h"

namespace wootz::pt2 {
namespace {

Tensor example_of(Batching& batching, Tensor batch) {
  const Tensor parts = ops::as_real(batch);
  return ops::from_real(parts.wrap(batching.example_of(parts.value())), batch.dtype());
}

Tensor batch_of(Batching& batching, Tensor example) {
  const Tensor parts = ops::as_real(example);
  return ops::from_real(parts.wrap(batching.batch_of(parts.value())), example.dtype());
}

}  // namespace

void Scope::lower_vmap_step(const Node& node) {
  const std::string_view name = std::string_view(node.target).substr(node.target.rfind('.') + 1);
  const auto number_at = [&](size_t position) {
    ops::Argument number = evaluate(argument_at(node, position));
    return unpack(number, ops::As<Sym>());
  };
  const auto& nodes = builder_.graph().nodes;
  if (name == "lazy_load_decompositions") return;
  if (name == "_vmap_increment_nesting") {
    const bool draws_for_each = as<Literal>(argument_at(node, 1)) == Literal("different");
    regions_.push_back({{builder_, number_at(0)},
                        {},
                        draws_for_each ? std::optional(nodes.size()) : std::nullopt});
    return;
  }
  support_only(
      name == "_add_batch_dim" || name == "_remove_batch_dim" || name == "_vmap_decrement_nesting",
      "");
  require(!regions_.empty(), "{} is outside of any vmap", name);
  BatchedRegion& region = regions_.back();
  if (name == "_vmap_decrement_nesting") {
    BatchedRegion ended = std::move(region);
    regions_.pop_back();
    ended.batching.finish();
    support_only(std::ranges::none_of(ended.examples, &Variable::was_written),
                 "the function of a vmap writes to its argument");
    const auto draws = [](const auto& each) { return each->template is<prim::HostCall>(); };
    support_only(std::ranges::none_of(
                     std::span(nodes).subspan(ended.first_node.value_or(nodes.size())), draws),
                 "a vmap with randomness='different' draws random numbers");
    return;
  }
  const Tensor x = variable(argument_at(node, 0)).read();
  if (name == "_remove_batch_dim")
    return bind_new_results(node,
                            {batch_of(region.batching, x).move_axis(0, number_at(3).offset())});
  require(x.rank() > 0, "a tensor of rank 0 has no batch");
  const Tensor batch = x.move_axis(number_at(1).offset(), 0);
  Shape shape = batch.shape();
  shape[0] = region.batching.size();
  ops::check(builder_, equal(batch.size(0), shape[0]), "the arguments of a vmap differ in length");
  bind_new_results(node, {example_of(region.batching, batch.view(shape, coordinates(shape)))});
  region.examples.push_back(variable(node.outputs[0]));
}

/// Each step doubles the span that every element has combined.
void Scope::lower_associative_scan(const Node& node) {
  const Tensors sequences = read_list(node, 1);
  require(!sequences.empty() && sequences[0].rank() > 0, "{} needs a tensor to go along",
          node.target);
  const Sym length = sequences[0].size(0);
  const Tensor steps =
      ceil(apply(ScalarOp::Log2, Tensor::number(builder_, max(length, 1)).to(DType::Float64)));
  const auto step = [&](Tensor number, const Tensors& last, const Tensors& fixed) {
    GraphBuilder& inner = number.graph();
    const Tensor earlier = ops::arange(inner, length) - apply(ScalarOp::ShiftLeft, 1, number);
    Batching batching(inner, length);
    Tensors examples;
    for (const Tensor x : last)
      examples.push_back(example_of(batching, take_slices(x, 0, maximum(earlier, 0))));
    for (const Tensor x : last) examples.push_back(example_of(batching, x));
    Tensors next = lower_subgraph(node, 0, inner, examples + fixed);
    require(next.size() == last.size(), "{} has the wrong number of results", node.target);
    for (size_t i = 0; i < next.size(); ++i)
      next[i] =
          where((earlier >= 0).along(0, last[i].rank()), batch_of(batching, next[i]), last[i]);
    return next;
  };
  bind_new_results(node, ops::iterate(steps, sequences, read_list(node, 2), step));
}

}  // namespace wootz::pt2
