#include "passes/split_reductions.h"

#include <algorithm>

#include "graph/analysis.h"
#include "graph/layouts.h"
#include "graph/rewrite.h"
#include "tensor/tensor.h"

namespace wootz {
namespace {

// Rows that lie along memory are split only if they are few and long, since a row that stays whole
// can be fused with what uses its result.
constexpr int64_t kFewRows = 16;
constexpr int64_t kLongRow = 1 << 16;
constexpr int64_t kRowPart = 1 << 13;
// Columns are read across, a cache line at a time, so their parts must be short.
constexpr int64_t kLongColumn = 512;
constexpr int64_t kColumnPart = 64;
// Of products.
constexpr int64_t kDepthPart = 1024;
constexpr int64_t kDepthUnit = 256;
constexpr int64_t kFewestParts = 4;
constexpr int64_t kMostPartialSums = 1 << 21;

/// Reduces about `part` elements at a time, from the innermost of `axes` out, and then the rest.
Value in_two_steps(GraphBuilder& b, Value old, Value x, const std::vector<int>& axes,
                   int64_t part) {
  const auto& [op, all_axes] = std::get<prim::Reduce>(old->primitive);
  std::vector<int> first;
  int64_t length = 1;
  size_t left = axes.size();
  for (; left > 0 && length * x->shape[axes[left - 1]].hint() <= 2 * part; --left) {
    first.push_back(axes[left - 1]);
    length *= std::max<int64_t>(x->shape[axes[left - 1]].hint(), 1);
  }
  if (left == 0) return nullptr;
  if (length * 4 > part) return b.reduce(op, b.reduce(op, x, first), all_axes);

  // The next axis is cut in pieces: by a divisor if it has one, and otherwise with padding.
  const int axis = axes[left - 1];
  int64_t piece = part / length;
  for (int64_t size = 2 * piece; size > piece / 2; --size) {
    if (divide_exactly(x->shape[axis], size)) {
      piece = size;
      break;
    }
  }
  Shape shape = x->shape;
  shape[axis] = ceil_div(shape[axis], piece);
  const std::vector<Sym> before(shape.size(), 0);
  std::vector<Sym> after = before;
  after[axis] = shape[axis] * piece - x->shape[axis];
  shape.emplace_back(piece);
  Index position = coordinates(shape);
  position[axis] = position[axis] * piece + position.back();
  position.pop_back();
  first.push_back(x->rank());
  Value parts =
      b.reduce(op, b.view(b.pad(x, before, after, identity(op, x->dtype)), shape, position), first);
  return b.reshape(b.reduce(op, parts, all_axes), old->shape);
}

/// A deep product with a small result would be few tasks, which each read most of both sides.
Value in_parts_of_depth(GraphBuilder& b, Value old, const Values& operands) {
  const std::optional<int64_t> depth = operands[0]->shape.back().as_constant();
  const int64_t parts =
      std::min(depth.value_or(0) / kDepthPart,
               kMostPartialSums / std::max<int64_t>(element_count(old->shape).hint(), 1));
  if (parts < kFewestParts || std::ranges::any_of(old->operands, overlaps)) return nullptr;
  const ops::Tensor left(b, operands[0]);
  const ops::Tensor right(b, operands[1]);
  const int64_t part = *depth / parts / kDepthUnit * kDepthUnit;
  const int64_t whole = *depth / part;
  const auto times = [&](ops::Tensor x, ops::Tensor y) {
    return x.wrap(b.matmul(x.value(), y.value()));
  };
  const ops::Tensor partial =
      times(left.slice(-1, 0, whole * part).unflatten(-1, {whole, part}).transpose(-3, -2),
            right.slice(-2, 0, whole * part).unflatten(-2, {whole, part}));
  const ops::Tensor sum = partial.sum({partial.axis(-3)}).reshape(old->shape);
  const int64_t rest = *depth - whole * part;
  if (rest == 0) return sum.value();
  return (sum + times(left.slice(-1, whole * part, rest), right.slice(-2, whole * part, rest)))
      .value();
}

}  // namespace

Graph split_deep_products(const Graph& graph) {
  const std::vector<bool> constant = find_constants(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (old->primitive != Primitive(prim::MatMul{}) || constant[source_of(old->operands[1])->id])
      return nullptr;
    return in_parts_of_depth(b, old, operands);
  });
}

Graph split_reductions(const Graph& graph) {
  const std::vector<std::vector<Sym>> strides = choose_strides(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    const auto* reduce = old->as<prim::Reduce>();
    if (reduce == nullptr || gives_position(reduce->op)) return nullptr;
    Value x = old->operands[0];
    std::vector<int> order = axis_order(linearize(coordinates(x->shape), strides[x->id]), x->shape);
    std::erase_if(order, [&](int d) { return x->shape[d] == 1; });
    const auto is_kept = [&](int d) { return std::ranges::count(reduce->axes, d) == 0; };
    const bool along_memory = order.empty() || !is_kept(order.back());
    std::erase_if(order, is_kept);

    const int64_t rows = std::max<int64_t>(element_count(old->shape).hint(), 1);
    const int64_t length = element_count(x->shape).hint() / rows;
    if (along_memory ? rows >= kFewRows || length < kLongRow : length < kLongColumn) return nullptr;
    return in_two_steps(b, old, operands[0], order, along_memory ? kRowPart : kColumnPart);
  });
}

}  // namespace wootz
