// `flex_attention`, as python/wootz/_flex_attention.py leaves it: queries, keys and values, the
// score function, the mask function, the scale, and the tensors that each function reads.
#include <numbers>

#include "graph/analysis.h"
#include "graph/rewrite.h"
#include "graph/views.h"
#include "import/pt2/higher_order.h"
#include "import/pt2/scope.h"
#include "tensor/contraction.h"
#include "tensor/elementwise.h"
#include "tensor/matrices.h"
#include "tensor/statistics.h"

namespace wootz::pt2 {
namespace {

using Flex = prim::FlexAttention;
/// Takes a score and its four coordinates, all of rank 0.
using ScoreFunction = std::function<Tensor(const Tensors&)>;

constexpr int kAxes = Flex::kArguments - 1;
/// The template repeats a function for each vector of a group, so a longer one is written out.
constexpr size_t kMostFusedNodes = 200;

/// `function` at each element of `scores`. A coordinate stops at the end of `shape`.
Tensor at_each(Tensor scores, const Shape& shape, const ScoreFunction& function) {
  GraphBuilder& graph = scores.graph();
  std::vector<Batching> axes;
  Tensors arguments{scores};
  for (int d = 0; d < kAxes; ++d) {
    const Sym size = scores.size(d);
    Batching& axis = axes.emplace_back(graph, size);
    const Tensor places = ops::iota(graph, {size}, min(Sym::variable(0, size), shape[d] - 1));
    arguments.emplace_back(graph, axis.example_of(places.to(DType::Int32).value()));
    arguments[0] = {graph, axis.example_of(arguments[0].value())};
  }
  Value result = function(arguments).value();
  for (int d = kAxes - 1; d >= 0; --d) result = axes[d].batch_of(result);
  return {graph, result};
}

/// Whether `mask` holds anywhere in each block of scores.
Tensor visible_blocks(GraphBuilder& graph, const Shape& scores, const ScoreFunction& mask) {
  const Shape blocks{scores[0], scores[1], ceil_div(scores[2], Flex::kBlock),
                     ceil_div(scores[3], Flex::kBlock)};
  const Shape padded{scores[0], scores[1], blocks[2] * Flex::kBlock, blocks[3] * Flex::kBlock};
  Value all = at_each(ops::full(graph, DType::Float32, padded, 0), scores, mask).value();
  const Tensor distinct(
      graph, first_slices(graph, all, [&](int d) { return d < 2 && repeats_along(all, d); }));
  return distinct.unflatten(3, {blocks[3], Flex::kBlock})
      .unflatten(2, {blocks[2], Flex::kBlock})
      .reduce(ReduceOp::Max, {3, 5})
      .squeeze({3, 5})
      .broadcast_to(blocks);
}

}  // namespace

void Scope::lower_flex_attention(const Node& node) {
  Tensors operands;
  for (size_t i = 0; i < 3; ++i) operands.push_back(variable(argument_at(node, i)).read());
  const DType dtype = operands[0].dtype();
  for (Tensor& x : operands) {
    require(x.rank() == kAxes && x.dtype() == dtype && is_floating(dtype),
            "flex_attention takes floats of one dtype, with four axes");
    x = ops::in_batch(ops::share_heads(x.widened(), operands[0].size(1)),
                      ops::batch_of(operands[0]));
  }
  ops::check(builder_,
             equal(operands[0].size(3), operands[1].size(3)) *
                 equal(operands[1].size(2), operands[2].size(2)),
             "flex_attention: the keys must fit the queries and the values");
  const Tensor scale = variable(argument_at(node, 5)).read();
  const std::optional<Scalar> fixed_scale = scale.constant();
  const Tensor query = fixed_scale ? operands[0] : operands[0] * scale;
  const prim::Attention attention{.scale = fixed_scale ? fixed_scale->as_double() : 1};

  const Tensors of_score = read_list(node, 6);
  const Tensors captured = of_score + read_list(node, 7);
  const auto mask = [&](const Tensors& arguments, const Tensors& given) {
    const Tensors inputs = Tensors(arguments.begin() + 1, arguments.end()) +
                           Tensors(given.begin() + std::ssize(of_score), given.end());
    return ops::truth(lower_subgraph(node, 4, arguments[0].graph(), inputs).at(0)).reshape({});
  };
  const auto score = [&](const Tensors& arguments, const Tensors& given) {
    const Tensors inputs = arguments + Tensors(given.begin(), given.begin() + std::ssize(of_score));
    const Tensor changed = lower_subgraph(node, 3, arguments[0].graph(), inputs).at(0).reshape({});
    return where(mask(arguments, given), changed.to(query.dtype()), -ops::kInfinity);
  };

  // What a model does not use of this written-out form is dropped.
  const Tensor products = matmul(query, transposed(operands[1])) * attention.scale;
  const Tensor scores =
      at_each(products, products.shape(), [&](const Tensors& x) { return score(x, captured); });
  Tensor result = matmul(
      ops::call(builder_, "aten._safe_softmax.default", {{scores}, {Tensor(-1)}})[0], operands[2]);

  Tensors scalars(Flex::kArguments, ops::full(builder_, DType::Int32, {}, 0));
  scalars[0] = scalars[0].to(query.dtype());
  Nested nested(builder_, scalars + captured);
  const auto first_captured = nested.inputs.begin() + Flex::kArguments;
  nested.give(stored(
      score({nested.inputs.begin(), first_captured}, {first_captured, nested.inputs.end()})));
  wootz::Graph function = nested.builder.finish();
  remove_dead_nodes(function);
  if (works_by_element(function) && function.nodes.size() <= kMostFusedNodes) {
    const Tensor blocks = visible_blocks(builder_, products.shape(),
                                         [&](const Tensors& x) { return mask(x, captured); });
    Values all{query.value(), operands[1].value(), operands[2].value(), blocks.value()};
    for (Value x : std::span(nested.arguments).subspan(Flex::kArguments))
      all.push_back(builder_.materialize(x));
    result = result.wrap(
        builder_.add(Flex{attention, std::make_shared<const wootz::Graph>(std::move(function))},
                     all, result.dtype(), result.shape()));
  }
  // PyTorch gives these two in powers of 2.
  const auto statistic = [](Tensor x) { return x.select(-1, 0) / std::numbers::ln2; };
  bind_new_results(node, {result.to(dtype), statistic(logsumexp(scores, {3})),
                          statistic(scores.reduce(ReduceOp::Max, {3}))});
}

}  // namespace wootz::pt2
