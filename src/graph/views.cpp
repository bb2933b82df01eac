#include "graph/views.h"

#include <algorithm>

#include "graph/analysis.h"
#include "graph/layouts.h"
#include "graph/rewrite.h"

namespace wootz {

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
  std::vector<int> order = row_major(x->shape.size());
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

Value distinct_matrices(GraphBuilder& b, Value x) {
  return first_slices(b, x,
                      [&](int axis) { return axis < x->rank() - 2 && repeats_along(x, axis); });
}

Value before_widening(GraphBuilder& b, Value x) {
  if (x->is<prim::Cast>()) {
    Value narrow = x->operands[0];
    return size_in_bits(narrow->dtype) < 32 && narrow->dtype != DType::Bool ? narrow : nullptr;
  }
  const auto* pad = x->as<prim::Pad>();
  if (!x->is<prim::View, prim::Concat, prim::Materialize>() &&
      (pad == nullptr || pad->value.as_double() != 0)) {
    return nullptr;
  }
  Values parts;
  for (Value operand : x->operands) {
    Value part = parts.emplace_back(before_widening(b, operand));
    if (part == nullptr || part->dtype != parts[0]->dtype) return nullptr;
  }
  if (x->is<prim::View>()) return copy_node(b, x, parts);
  if (pad != nullptr && parts[0]->dtype == DType::Float8E8M0FNU) return nullptr;  // it has no zero
  return b.add(x->primitive, parts, parts[0]->dtype, x->shape);
}

}  // namespace wootz
