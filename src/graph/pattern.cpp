#include "graph/pattern.h"

#include <algorithm>

namespace wootz::match {
namespace {

bool commutes(ScalarOp op) {
  using enum ScalarOp;
  return op == Add || op == Mul || op == And || op == Or || op == Xor || op == Equal;
}

/// `operand` itself, or seen through a view for which `is_kind(view, source)` holds.
Matcher through(Matcher operand, bool (*is_kind)(Value, const Index&)) {
  return [operand = std::move(operand), is_kind](Value value) {
    const auto* view = value->as<prim::View>();
    return view != nullptr && is_kind(value, view->position) ? operand(value->operands[0])
                                                             : operand(value);
  };
}

}  // namespace

Matcher any(Value& captured) {
  return capture(captured, [](Value) { return true; });
}

Matcher same(const Value& captured) {
  return [&captured](Value value) { return value == captured; };
}

Matcher capture(Value& captured, Matcher pattern) {
  return [&captured, pattern = std::move(pattern)](Value value) {
    if (!pattern(value)) return false;
    captured = value;
    return true;
  };
}

Matcher either(Matcher first, Matcher second) {
  return [first = std::move(first), second = std::move(second)](Value value) {
    return first(value) || second(value);
  };
}

Matcher where(Matcher pattern, Matcher condition) {
  return [pattern = std::move(pattern), condition = std::move(condition)](Value value) {
    return pattern(value) && condition(value);
  };
}

Matcher constant(double& captured) {
  return [&captured](Value value) {
    const auto* full = value->as<prim::Full>();
    if (full != nullptr) captured = full->value.as_double();
    return full != nullptr;
  };
}

Matcher filled_with(double value) {
  return [value](Value node) {
    double actual = 0;
    return constant(actual)(node) && actual == value;
  };
}

Matcher pointwise(ScalarOp op, std::vector<Matcher> operands) {
  return [op, operands = std::move(operands)](Value value) {
    const auto* pointwise = value->as<prim::Pointwise>();
    if (pointwise == nullptr || pointwise->op != op) return false;
    const auto all_match = [&](const Values& values) {
      return std::ranges::equal(operands, values, [](const Matcher& m, Value x) { return m(x); });
    };
    return all_match(value->operands) ||
           (commutes(op) && all_match({value->operands[1], value->operands[0]}));
  };
}

Matcher reduce(ReduceOp op, std::vector<int> axes, Matcher operand) {
  return [wanted = prim::Reduce{op, std::move(axes)}, operand = std::move(operand)](Value value) {
    const auto* reduce = value->as<prim::Reduce>();
    return reduce != nullptr && *reduce == wanted && operand(value->operands[0]);
  };
}

Matcher broadcast(Matcher operand) {
  return through(std::move(operand), [](Value view, const Index& position) {
    return view->rank() == view->operands[0]->rank() &&
           position == evaluate_at(coordinates(view->operands[0]->shape), coordinates(view->shape));
  });
}

Matcher reshape(Matcher operand) {
  return through(std::move(operand), [](Value view, const Index& position) {
    const Shape& source = view->operands[0]->shape;
    return element_count(source) == element_count(view->shape) &&
           linearize(position, contiguous_strides(source)) ==
               linearize(coordinates(view->shape), contiguous_strides(view->shape));
  });
}

}  // namespace wootz::match
