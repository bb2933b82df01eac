#include "tensor/element_loop.h"

#include <algorithm>

#include "graph/rewrite.h"
#include "tensor/elementwise.h"

namespace wootz::ops {

ElementLoop::ElementLoop(const Tensors& operands)
    : outer_(std::ranges::find_if(operands, &Tensor::has_graph)->graph()),
      shape_(broadcast_shapes(operands)),
      position_(body_, body_.input("", DType::Int64, {})) {
  // One long row fills the vectors best.
  const bool is_flat = std::ranges::all_of(
      operands, [&](Tensor x) { return x.shape() == shape_ || x.numel() == 1; });
  for (const Tensor x : operands) {
    if (x.constant()) {
      elements_.push_back(full(body_, x.dtype(), {}, x));
      continue;
    }
    const Tensor whole = x.broadcast_to(shape_);
    operands_.push_back((is_flat ? whole.flatten() : whole).value());
    elements_.emplace_back(body_, body_.input("", x.dtype(), {}));
  }
}

void ElementLoop::start_only_if(Tensor condition, Tensor otherwise) {
  starts_ = condition;
  otherwise_ = otherwise;
}

Tensor ElementLoop::carry(Tensor first) {
  const Tensor current(body_, body_.input("", first.dtype(), {}));
  carried_.push_back({current, first, current});
  return current;
}

void ElementLoop::set_next(Tensor carried, Tensor next) {
  const auto found = std::ranges::find(carried_, carried.value(),
                                       [](const Carried& x) { return x.current.value(); });
  WOOTZ_ASSERT(found != carried_.end());
  found->next = next;
}

Tensor ElementLoop::finish(Tensor outcome, Tensor goes_on, int64_t most_steps) {
  const auto add_output = [&](Tensor x, DType dtype) {
    body_.graph().outputs.push_back({"", full(body_, dtype, {}, x).value()});
  };
  add_output(starts_, DType::Bool);
  add_output(otherwise_, outcome.dtype());
  add_output(outcome, outcome.dtype());
  add_output(goes_on, DType::Bool);
  for (const auto& [current, first, next] : carried_) {
    add_output(first, current.dtype());
    add_output(next, current.dtype());
  }
  remove_dead_nodes(body_.graph());
  const prim::ElementLoop loop{std::make_shared<const Graph>(body_.finish()), most_steps};
  const Shape shape = operands_.empty() ? shape_ : operands_[0]->shape;
  return Tensor(outer_, outer_.add(loop, operands_, outcome.dtype(), shape)).reshape(shape_);
}

}  // namespace wootz::ops
