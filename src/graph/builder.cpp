#include "graph/builder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "os/interrupt.h"

namespace wootz {
namespace {

/// If `updates` is a Scatter into the view of `base` at `position`: how that one would address
/// `base` itself, so that the rest of the view need not be copied out and back. Each axis that it
/// indexes must be a whole axis of `base`, for the indices to have the same range.
std::optional<prim::Addressing> address_directly(Value base, Value updates, const Index& position) {
  const auto* inner = updates->as<prim::Scatter>();
  if (inner == nullptr) return std::nullopt;
  Value part = updates->operands[0];
  const auto* view = part->as<prim::View>();
  if (view == nullptr || part->operands[0] != base || view->position != position)
    return std::nullopt;
  prim::Addressing direct{
      evaluate_at(position, inner->addressing.position), {}, inner->addressing.wrap_negative};
  const Index in_part = coordinates(part->shape);
  for (const int axis : inner->addressing.axes) {
    const auto uses_axis = [&](const Sym& at) { return at.uses_variable(axis); };
    if (std::ranges::count_if(position, uses_axis) != 1) return std::nullopt;
    const auto d = static_cast<int>(std::ranges::find_if(position, uses_axis) - position.begin());
    if (position[d] != in_part[axis] || base->shape[d] != part->shape[axis]) return std::nullopt;
    direct.axes.push_back(d);
  }
  return direct;
}

}  // namespace

Value GraphBuilder::add(Primitive primitive, Values operands, DType dtype, Shape shape) {
  check_interrupt();
  auto node =
      std::make_unique<Node>(Node{static_cast<int>(graph_.nodes.size()), std::move(primitive),
                                  std::move(operands), dtype, std::move(shape), origin_});
  verify(*node);
  return graph_.nodes.emplace_back(std::move(node)).get();
}

Value GraphBuilder::input(std::string name, DType dtype, Shape shape) {
  Value x = add(prim::Input{static_cast<int>(graph_.inputs.size())}, {}, dtype, std::move(shape));
  graph_.inputs.push_back({std::move(name), x});
  return x;
}

Value GraphBuilder::weight(std::string name, const Buffer& data) {
  return add(prim::Weight{std::move(name), data}, {}, data.dtype(),
             Shape(data.shape().begin(), data.shape().end()));
}

Value GraphBuilder::full(DType dtype, Shape shape, Scalar value) {
  return add(prim::Full{value}, {}, dtype, std::move(shape));
}

Value GraphBuilder::iota(Shape shape, Sym expression) {
  if (expression.is_constant()) return full(DType::Int64, std::move(shape), expression.offset());
  return add(prim::Iota{std::move(expression)}, {}, DType::Int64, std::move(shape));
}

Value GraphBuilder::pointwise(ScalarOp op, Values operands) {
  WOOTZ_ASSERT(!operands.empty());
  Value last = operands.back();
  return add(prim::Pointwise{op}, std::move(operands),
             is_comparison(op) ? DType::Bool : last->dtype, last->shape);
}

Value GraphBuilder::cast(Value x, DType dtype) {
  return x->dtype == dtype ? x : add(prim::Cast{}, {x}, dtype, x->shape);
}

Value GraphBuilder::bitcast(Value x, DType dtype) {
  return x->dtype == dtype ? x : add(prim::Bitcast{}, {x}, dtype, x->shape);
}

Value GraphBuilder::view(Value x, Shape shape, Index position) {
  WOOTZ_ASSERT(position.size() == x->shape.size());
  if (const auto* inner = x->as<prim::View>()) {
    position = evaluate_at(inner->position, position);
    x = x->operands[0];
  }
  for (size_t d = 0; d < position.size(); ++d) {
    if (x->shape[d] == 1) position[d] = 0;
  }
  if (shape == x->shape && position == coordinates(shape)) return x;
  return add(prim::View{std::move(position)}, {x}, x->dtype, std::move(shape));
}

Value GraphBuilder::reshape(Value x, const Shape& shape) {
  if (shape == x->shape) return x;
  const Index coordinate = coordinates(shape);
  Index position(x->shape.size(), 0);
  if (element_count(shape) == 0) return view(x, shape, position);
  // Runs of axes with equal element counts map onto each other. Treating each run alone keeps
  // the other axes free of divisions, even where symbolic sizes defeat the simplifier.
  size_t from = 0;
  size_t to = 0;
  while (from < x->shape.size()) {
    const size_t first = from;
    Shape source{x->shape[from++]};
    Sym offset = 0;
    Sym count = 1;
    while (element_count(source) != count && (from < x->shape.size() || to < shape.size())) {
      const bool source_is_ahead = divide_exactly(element_count(source), count).has_value();
      if (to < shape.size() && (source_is_ahead || from == x->shape.size())) {
        offset = offset * shape[to] + coordinate[to];
        count = count * shape[to++];
      } else {
        source.push_back(x->shape[from++]);
      }
    }
    std::ranges::copy(delinearize(offset, source), &position[first]);
  }
  return view(x, shape, position);
}

Value GraphBuilder::permute(Value x, const std::vector<int>& order) {
  WOOTZ_ASSERT(order.size() == x->shape.size());
  Shape shape;
  Index position(order.size());
  for (const int axis : order) {
    position.at(axis) = Sym::variable(static_cast<int>(shape.size()), x->shape[axis]);
    shape.push_back(x->shape[axis]);
  }
  return view(x, shape, position);
}

Value GraphBuilder::transpose(Value x, int axis_a, int axis_b) {
  std::vector<int> order(x->shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.at(axis_a), order.at(axis_b));
  return permute(x, order);
}

Value GraphBuilder::broadcast(Value x, const Shape& shape) {
  WOOTZ_ASSERT(shape.size() >= x->shape.size());
  const Index coordinate = coordinates(shape);
  return view(x, shape, Index(coordinate.end() - x->rank(), coordinate.end()));
}

Value GraphBuilder::slice(Value x, int axis, const Sym& start, const Sym& length, const Sym& step) {
  Shape shape = x->shape;
  shape.at(axis) = length;
  Index position = coordinates(shape);
  position[axis] = start + position[axis] * step;
  return view(x, shape, position);
}

Value GraphBuilder::pad(Value x, std::vector<Sym> before, std::vector<Sym> after, Scalar value) {
  WOOTZ_ASSERT(before.size() == x->shape.size() && after.size() == x->shape.size());
  Shape shape = x->shape;
  for (size_t d = 0; d < shape.size(); ++d) shape[d] = before[d] + shape[d] + after[d];
  if (shape == x->shape) return x;
  return add(prim::Pad{std::move(before), std::move(after), value}, {x}, x->dtype, shape);
}

Value GraphBuilder::concat(Values parts, int axis) {
  WOOTZ_ASSERT(!parts.empty());
  Value first = parts.front();
  if (parts.size() == 1) return first;
  Shape shape = first->shape;
  shape.at(axis) = 0;
  for (Value part : parts) shape[axis] = shape[axis] + part->shape.at(axis);
  return add(prim::Concat{axis}, std::move(parts), first->dtype, shape);
}

Value GraphBuilder::gather(Value source, const Values& indices, prim::Addressing addressing) {
  WOOTZ_ASSERT(!indices.empty());
  for (const int axis : addressing.axes) addressing.position.at(axis) = 0;
  Values operands{source};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return add(prim::Gather{std::move(addressing)}, operands, source->dtype, indices[0]->shape);
}

Value GraphBuilder::scatter(Value base, Value updates, const Values& indices,
                            prim::Addressing addressing, std::optional<ScalarOp> combine) {
  if (indices.empty() && !combine && updates->shape == base->shape &&
      addressing.position == coordinates(base->shape)) {
    return updates;
  }
  if (indices.empty() && !combine) {
    if (auto direct = address_directly(base, updates, addressing.position)) {
      const Values& inner = updates->operands;
      return scatter(base, inner[1], {inner.begin() + 2, inner.end()}, *std::move(direct),
                     updates->as<prim::Scatter>()->combine);
    }
  }
  for (const int axis : addressing.axes) addressing.position.at(axis) = 0;
  Values operands{base, updates};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return add(prim::Scatter{std::move(addressing), combine}, operands, base->dtype, base->shape);
}

Value GraphBuilder::reduce(ReduceOp op, Value x, std::vector<int> axes) {
  std::ranges::sort(axes);
  Shape shape = x->shape;
  for (const int axis : axes) shape.at(axis) = 1;
  return add(prim::Reduce{op, std::move(axes)}, {x}, gives_position(op) ? DType::Int64 : x->dtype,
             shape);
}

Value GraphBuilder::scan(ReduceOp op, Value x, int axis) {
  return add(prim::Scan{op, axis}, {x}, x->dtype, x->shape);
}

Value GraphBuilder::argsort(Value x, int axis, bool descending) {
  return argsort(x, {axis, descending}, x->shape.at(axis));
}

Value GraphBuilder::argsort(Value x, const prim::ArgSort& sort, const Sym& count) {
  Shape shape = x->shape;
  shape.at(sort.axis) = count;
  return add(sort, {x}, DType::Int64, shape);
}

Value GraphBuilder::matmul(Value a, Value b) {
  WOOTZ_ASSERT(a->rank() >= 2 && b->rank() >= 2);
  Shape shape = a->shape;
  shape.back() = b->shape.back();
  return add(prim::MatMul{}, {a, b}, a->dtype, shape);
}

Value GraphBuilder::convolution(Value x, Value weight, prim::Convolution attributes) {
  WOOTZ_ASSERT(x->rank() >= 3 && weight->rank() == x->rank());
  Shape shape{x->shape[0], weight->shape[0]};
  for (size_t d = 0; d + 2 < x->shape.size(); ++d) {
    const Sym padded = x->shape[d + 2] + attributes.pad_before.at(d) + attributes.pad_after.at(d);
    const Sym reach = (weight->shape[d + 2] - 1) * attributes.dilation.at(d) + 1;
    shape.push_back(floor_div(padded - reach, attributes.stride.at(d)) + 1);
  }
  return add(std::move(attributes), {x, weight}, x->dtype, shape);
}

Value GraphBuilder::attention(Value query, Value key, Value value, Value bias,
                              prim::Attention attributes) {
  WOOTZ_ASSERT(query->rank() >= 2 && value->rank() >= 2);
  Shape shape = query->shape;
  shape.back() = value->shape.back();
  Values operands{query, key, value};
  if (bias != nullptr) operands.push_back(bias);
  return add(attributes, operands, query->dtype, shape);
}

Value GraphBuilder::materialize(Value x) {
  return x->is<prim::Materialize>() ? x : add(prim::Materialize{}, {x}, x->dtype, x->shape);
}

void GraphBuilder::bind_symbol(const Sym& symbol, Value scalar) {
  const Atom* atom = symbol.as_atom();
  WOOTZ_ASSERT(atom != nullptr && atom->kind == Atom::Kind::Symbol);
  add(prim::BindSymbol{atom->id}, {scalar}, DType::Bool, {});
}

void GraphBuilder::check(const Sym& condition, std::string message, ErrorKind kind) {
  if (condition != 1) add(prim::Check{condition, std::move(message), kind}, {}, DType::Bool, {});
}

Values GraphBuilder::cond(Value predicate, Graph then_branch, Graph else_branch,
                          const Values& operands) {
  const prim::Cond cond{std::make_shared<const Graph>(std::move(then_branch)),
                        std::make_shared<const Graph>(std::move(else_branch))};
  Values all{predicate};
  all.insert(all.end(), operands.begin(), operands.end());
  return results_of(add(cond, all, DType::Bool, {}), *cond.then_branch);
}

Values GraphBuilder::while_loop(Graph test, Graph body, const Values& operands) {
  const prim::While loop{std::make_shared<const Graph>(std::move(test)),
                         std::make_shared<const Graph>(std::move(body))};
  return results_of(add(loop, operands, DType::Bool, {}), *loop.body);
}

Values GraphBuilder::host_call(prim::HostCall call, const Values& arguments) {
  Value node = add(std::move(call), arguments, DType::Bool, {});
  Values results;
  for (const auto& [dtype, shape] : node->as<prim::HostCall>()->results) {
    results.push_back(add(prim::Result{static_cast<int>(results.size())}, {node}, dtype, shape));
  }
  return results;
}

Values GraphBuilder::results_of(Value control, const Graph& producer) {
  Values results;
  for (const NamedValue& output : producer.outputs) {
    results.push_back(add(prim::Result{static_cast<int>(results.size())}, {control},
                          output.value->dtype, output.value->shape));
  }
  return results;
}

}  // namespace wootz
