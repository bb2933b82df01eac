#include "compiler/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace wootz {
namespace {

void for_each_position(const Sizes& shape, const std::function<void(const Sizes&)>& visit) {
  if (std::ranges::count(shape, 0) > 0) return;
  Sizes position(shape.size(), 0);
  for (size_t d = 1; d > 0 || shape.empty();) {
    visit(position);
    if (shape.empty()) return;
    for (d = shape.size(); d > 0 && ++position[d - 1] == shape[d - 1]; --d) position[d - 1] = 0;
  }
}

double compute(ScalarOp op, const std::vector<double>& x) {
  switch (op) {
    case ScalarOp::Neg: return -x[0];
    case ScalarOp::Abs: return std::abs(x[0]);
    case ScalarOp::Add: return x[0] + x[1];
    case ScalarOp::Sub: return x[0] - x[1];
    case ScalarOp::Mul: return x[0] * x[1];
    case ScalarOp::Rem: return std::fmod(x[0], x[1]);
    case ScalarOp::Max: return std::max(x[0], x[1]);
    case ScalarOp::Min: return std::min(x[0], x[1]);
    case ScalarOp::Less: return x[0] < x[1] ? 1 : 0;
    case ScalarOp::Select: return x[0] != 0 ? x[1] : x[2];
    default: fail(ErrorKind::NotImplemented, "the reference lacks {}", op);
  }
}

}  // namespace

size_t Dense::offset(const Sizes& position) const {
  int64_t offset = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    WOOTZ_ASSERT(position[d] >= 0 && position[d] < shape[d]);
    offset = offset * shape[d] + position[d];
  }
  return offset;
}

Sizes Reference::sizes_of(const Shape& shape) const {
  Sizes sizes;
  for (const Sym& size : shape) sizes.push_back(size.evaluate(symbols_));
  return sizes;
}

Sizes Reference::at(const Index& expressions, const Sizes& position) const {
  return sizes_of(evaluate_at(expressions, Index(position.begin(), position.end())));
}

void Reference::supply(Value node, std::vector<double> values) {
  known_[node] = {sizes_of(node->shape), std::move(values)};
}

Sizes Reference::addressed(const prim::Addressing& addressing, std::span<const Value> indices,
                           const Sizes& position) {
  Sizes target = at(addressing.position, position);
  for (size_t k = 0; k < indices.size(); ++k) {
    target[addressing.axes[k]] = static_cast<int64_t>(evaluate(indices[k])[position]);
  }
  return target;
}

const Dense& Reference::evaluate(Value node) {
  if (const auto found = known_.find(node); found != known_.end()) return found->second;
  Dense result{sizes_of(node->shape), {}};
  if (const auto* scatter = node->as<prim::Scatter>()) {
    result = evaluate(node->operands[0]);
    const Dense& updates = evaluate(node->operands[1]);
    for_each_position(updates.shape, [&](const Sizes& position) {
      double& target =
          result[addressed(scatter->addressing, std::span(node->operands).subspan(2), position)];
      target = scatter->combine ? compute(*scatter->combine, {target, updates[position]})
                                : updates[position];
    });
  } else if (const auto* scan = node->as<prim::Scan>()) {
    result = map_lines(node->operands[0], scan->axis, [&](std::vector<double>& x) {
      std::partial_sum(x.begin(), x.end(), x.begin(),
                       [&](double a, double b) { return compute(combiner(scan->op), {a, b}); });
    });
  } else if (const auto* sort = node->as<prim::ArgSort>()) {
    result = map_lines(node->operands[0], sort->axis, [&](std::vector<double>& x) {
      std::vector<std::pair<double, size_t>> keyed;
      for (size_t i = 0; i < x.size(); ++i) keyed.emplace_back(sort->descending ? -x[i] : x[i], i);
      std::ranges::sort(keyed);
      for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<double>(keyed[i].second);
    });
  } else {
    for_each_position(result.shape, [&](const Sizes& position) {
      result.values.push_back(element(node, position));
    });
  }
  return known_[node] = std::move(result);
}

std::vector<double> Reference::line(Value node, int axis, Sizes position) {
  const Dense& x = evaluate(node);
  std::vector<double> values;
  for (position[axis] = 0; position[axis] < x.shape[axis]; ++position[axis])
    values.push_back(x[position]);
  return values;
}

Dense Reference::map_lines(Value node, int axis,
                           const std::function<void(std::vector<double>&)>& change) {
  Dense result = evaluate(node);
  Sizes starts = result.shape;
  starts[axis] = 1;
  for_each_position(starts, [&](Sizes position) {
    std::vector<double> values = line(node, axis, position);
    change(values);
    for (const double value : values) {
      result[position] = value;
      ++position[axis];
    }
  });
  return result;
}

double Reference::element(Value node, const Sizes& position) {
  const Values& operands = node->operands;
  if (const auto* full = node->as<prim::Full>()) return full->value.as_double();
  if (const auto* iota = node->as<prim::Iota>())
    return static_cast<double>(at({iota->expression}, position)[0]);
  if (const auto* view = node->as<prim::View>())
    return evaluate(operands[0])[at(view->position, position)];
  if (const auto* p = node->as<prim::Reduce>()) return reduce(node, *p, position);
  if (const auto* p = node->as<prim::Convolution>()) return convolve(node, *p, position);
  if (const auto* p = node->as<prim::Attention>()) return attend(node, *p, position);
  if (const auto* gather = node->as<prim::Gather>()) {
    return evaluate(
        operands[0])[addressed(gather->addressing, std::span(operands).subspan(1), position)];
  }
  if (const auto* pointwise = node->as<prim::Pointwise>()) {
    std::vector<double> x;
    for (Value operand : operands) x.push_back(evaluate(operand)[position]);
    return compute(pointwise->op, x);
  }
  if (const auto* pad = node->as<prim::Pad>()) {
    const Dense& x = evaluate(operands[0]);
    Sizes inner = position;
    for (size_t d = 0; d < inner.size(); ++d) {
      inner[d] -= pad->before[d].evaluate(symbols_);
      if (inner[d] < 0 || inner[d] >= x.shape[d]) return pad->value.as_double();
    }
    return x[inner];
  }
  if (const auto* concat = node->as<prim::Concat>()) {
    Sizes inner = position;
    for (Value part : operands) {
      const Dense& x = evaluate(part);
      if (inner[concat->axis] < x.shape[concat->axis]) return x[inner];
      inner[concat->axis] -= x.shape[concat->axis];
    }
  }
  if (node->is<prim::MatMul>()) {
    const std::vector<double> row = line(operands[0], node->rank() - 1, position);
    const std::vector<double> column = line(operands[1], node->rank() - 2, position);
    return std::inner_product(row.begin(), row.end(), column.begin(), 0.0);
  }
  WOOTZ_ASSERT((node->is<prim::Cast, prim::Materialize>()));
  return evaluate(operands[0])[position];
}

double Reference::reduce(Value node, const prim::Reduce& reduce, const Sizes& position) {
  const Dense& x = evaluate(node->operands[0]);
  Sizes window(x.shape.size(), 1);
  for (const int axis : reduce.axes) window[axis] = x.shape[axis];
  double best = identity(reduce.op, DType::Float64).as_double();
  double best_position = 0;
  double count = 0;
  for_each_position(window, [&](Sizes inner) {
    for (size_t d = 0; d < inner.size(); ++d) inner[d] += position[d];
    const double next = compute(combiner(reduce.op), {best, x[inner]});
    if (next != best) best_position = count;
    best = next;
    ++count;
  });
  return gives_position(reduce.op) ? best_position : best;
}

double Reference::convolve(Value node, const prim::Convolution& window, const Sizes& position) {
  const Dense& x = evaluate(node->operands[0]);
  const Dense& weight = evaluate(node->operands[1]);
  Sizes taps = weight.shape;
  const int64_t inputs = taps[1];
  taps[0] = taps[1] = 1;
  double sum = 0;
  for_each_position(taps, [&](Sizes tap) {
    tap[0] = position[1];
    Sizes source{position[0], position[1] / (weight.shape[0] / window.groups) * inputs};
    for (size_t d = 0; d + 2 < tap.size(); ++d) {
      source.push_back(position[d + 2] * window.stride[d] + tap[d + 2] * window.dilation[d] -
                       window.pad_before[d]);
      if (source.back() < 0 || source.back() >= x.shape[d + 2]) return;
    }
    for (; tap[1] < inputs; ++tap[1], ++source[1]) sum += x[source] * weight[tap];
  });
  return sum;
}

double Reference::attend(Value node, const prim::Attention& attention, const Sizes& position) {
  const Values& operands = node->operands;
  const int last = node->rank() - 1;
  const std::vector<double> query = line(operands[0], last, position);
  const std::vector<double> values = line(operands[2], last - 1, position);
  double total = 0;
  double sum = 0;
  for (int64_t key = 0;
       key < std::ssize(values) && (!attention.causal || key <= position[last - 1]); ++key) {
    Sizes at_key = position;
    at_key[last - 1] = key;
    const std::vector<double> row = line(operands[1], last, at_key);
    double score = attention.scale * std::inner_product(row.begin(), row.end(), query.begin(), 0.0);
    if (operands.size() > 3) score += line(operands[3], last, position)[key];
    total += std::exp(score);
    sum += std::exp(score) * values[key];
  }
  return total == 0 ? 0 : sum / total;
}

}  // namespace wootz
