#include "tensor/iteration.h"

#include <algorithm>

#include "tensor/elementwise.h"

namespace wootz::ops {

Graph subgraph(GraphBuilder& outer, const Values& operands,
               const std::function<Tensors(GraphBuilder&, const Tensors&)>& compute) {
  GraphBuilder inner;
  inner.set_origin(outer.origin());
  inner.graph().symbol_count = outer.graph().symbol_count;
  Tensors inputs;
  for (const Value x : operands) inputs.emplace_back(inner, inner.input("", x->dtype, x->shape));
  for (const Tensor x : compute(inner, inputs)) inner.graph().outputs.push_back({"", x.value()});
  outer.graph().symbol_count = inner.graph().symbol_count;
  return inner.finish();
}

Tensors iterate(Tensor count, const Tensors& carried, const Tensors& fixed, const Step& step) {
  GraphBuilder& graph = count.graph();
  Values operands{graph.full(DType::Int64, {}, 0)};
  for (const Tensor x : carried) operands.push_back(x.value());
  for (const Tensor x : fixed) operands.push_back(x.value());
  operands.push_back(count.reshape({}).to(DType::Int64).value());

  Graph test = subgraph(graph, operands, [](GraphBuilder&, const Tensors& all) {
    return Tensors{all.front() < all.back()};
  });
  Graph body = subgraph(graph, operands, [&](GraphBuilder&, const Tensors& all) {
    const auto first_fixed = all.begin() + 1 + std::ssize(carried);
    Tensors next = step(all.front(), Tensors(all.begin() + 1, first_fixed),
                        Tensors(first_fixed, all.end() - 1));
    next.insert(next.begin(), all.front() + 1);
    return next;
  });
  const Values values = graph.while_loop(std::move(test), std::move(body), operands);
  Tensors results;
  for (size_t i = 1; i < values.size(); ++i) results.emplace_back(graph, values[i]);
  return results;
}

Tensor choose(const Sym& condition, Tensor x, const Method& if_true, const Method& if_false) {
  if (condition.is_constant()) return condition == 0 ? if_false(x) : if_true(x);
  GraphBuilder& graph = x.graph();
  const auto branch = [&](const Method& method) {
    return subgraph(graph, {x.value()},
                    [&](GraphBuilder&, const Tensors& all) { return Tensors{method(all[0])}; });
  };
  Graph first = branch(if_true);
  Value predicate = Tensor::number(graph, condition, DType::Bool).value();
  return x.wrap(graph.cond(predicate, std::move(first), branch(if_false), {x.value()})[0]);
}

Sym step_as_size(Tensor number, const Sym& count) {
  return read_size(number, {0, std::max<int64_t>(count.bounds().max - 1, 0)}, count.hint() / 3);
}

}  // namespace wootz::ops
