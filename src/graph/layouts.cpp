#include "graph/layouts.h"

#include <algorithm>
#include <numeric>

#include "graph/analysis.h"

namespace wootz {
namespace {

Value source_of_side(Value x) { return x->is<prim::SideResult>() ? x->operands[0] : x; }

class LayoutChooser {
 public:
  explicit LayoutChooser(const std::vector<std::vector<Sym>>& strides) : strides_(strides) {}

  std::vector<int> order_of(Value value) const {
    std::vector<int> order = row_major(value->shape.size());
    if (value->is<prim::Convolution, prim::WinogradOutput>()) {
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    } else if (source_of_side(value)->is<prim::AttentionBackward>()) {
      // The heads of a token lie together, as in PyTorch's gradients and in the next matmul.
      if (value->rank() > 2) std::iter_swap(order.end() - 3, order.end() - 2);
    } else if (value->is<prim::View>()) {
      order = axis_order(offset_of(value), value->shape);
    } else if (const auto* gather = value->as<prim::Gather>()) {
      order = order_of_gather(value, gather->addressing);
    } else if (value->is<prim::Pointwise, prim::Concat>()) {
      Value leader =
          *std::ranges::max_element(value->operands, {}, [&](Value x) { return weight_of(x); });
      order = axis_order(offset_of(leader), leader->shape);
    } else if (value->is<prim::Cast, prim::Bitcast, prim::Pad, prim::Scatter, prim::Reduce,
                         prim::Scan, prim::Attention, prim::FlexAttention,
                         prim::AttentionForward>()) {
      order = axis_order(offset_of(value->operands[0]), value->operands[0]->shape);
      // The template stores its rows as vectors.
      if (value->is<prim::Attention, prim::FlexAttention, prim::AttentionForward>())
        std::ranges::stable_partition(order, [&](int d) { return d != value->rank() - 1; });
    }
    return order;
  }

 private:
  /// A generated value lies nowhere.
  Sym offset_of(Value value) const {
    return value->is<prim::Full, prim::Iota>() ? 0 : offset_in_memory(value, strides_);
  }

  /// How many axes of `value` are not broadcast. A weight can be read in any order.
  int weight_of(Value value) const {
    const Sym offset = offset_of(value);
    int count = 0;
    for (int d = 0; d < value->rank(); ++d) count += offset.uses_variable(d) ? 2 : 0;
    return count - (value->is<prim::Weight, prim::Input>() ? 1 : 0);
  }

  /// Keeps the source's innermost axis innermost, as where an image is resized.
  std::vector<int> order_of_gather(Value value, const prim::Addressing& addressing) const {
    const Sym offset = linearize(addressing.position, strides_[value->operands[0]->id]);
    std::vector<int> order = row_major(value->shape.size());
    std::ranges::stable_partition(order, [&](int d) { return typical_step(offset, d) != 1; });
    return order;
  }

  const std::vector<std::vector<Sym>>& strides_;
};

}  // namespace

std::vector<int> row_major(size_t rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<Sym> strides_in_order(const Shape& shape, const std::vector<int>& order) {
  std::vector<Sym> strides(shape.size());
  Sym stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride = stride * shape[order[i]];
  }
  return strides;
}

Sym offset_in_memory(Value x, const std::vector<std::vector<Sym>>& strides) {
  return linearize(position_in_source(x), strides[source_of(x)->id]);
}

int64_t typical_step(const Sym& offset, int variable) {
  if (!offset.uses_variable(variable)) return 0;
  if (const std::optional<Sym> stride = stride_of(offset, variable))
    return std::abs(stride->hint());
  const Sym moved = offset.substitute([&](const Atom& leaf) -> std::optional<Sym> {
    if (leaf.kind == Atom::Kind::Variable && leaf.id == variable) return 1;
    return std::nullopt;
  });
  // An axis that repeats each element, as in upsampling, moves by the stride of its quotient.
  if (moved.hint() != offset.hint()) return std::abs(moved.hint() - offset.hint());
  int64_t step = INT64_MAX;
  for (const Term& term : offset.terms()) {
    if (Sym::polynomial(0, {term}).uses_variable(variable))
      step = std::min(step, std::abs(term.coefficient));
  }
  return step;
}

std::optional<MatrixStrides> plain_strides(const Sym& offset, int rank) {
  const std::optional<Sym> of_rows = stride_of(offset, rank - 2);
  const std::optional<Sym> of_columns = stride_of(offset, rank - 1);
  if (!of_rows || !of_columns || of_rows->has_variables() || of_columns->has_variables() ||
      (*of_rows != 1 && *of_columns != 1)) {
    return std::nullopt;
  }
  return MatrixStrides{*of_rows, *of_columns};
}

std::vector<int> axis_order(const Sym& offset, const Shape& shape) {
  // Axes along which nothing moves keep their places; the others are sorted among themselves.
  std::vector<int> order = row_major(shape.size());
  std::vector<std::pair<int64_t, int>> moving;
  for (const int d : order) {
    if (const int64_t step = typical_step(offset, d); step != 0) moving.emplace_back(-step, d);
  }
  std::vector<std::pair<int64_t, int>> sorted = moving;
  std::ranges::sort(sorted);
  for (size_t i = 0; i < moving.size(); ++i) order[moving[i].second] = sorted[i].second;
  return order;
}

std::vector<std::vector<Sym>> choose_strides(const Graph& graph, bool follow_operands) {
  std::vector<bool> fixed(graph.nodes.size(), !follow_operands);
  for (const NamedValue& output : graph.outputs) fixed[output.value->id] = true;
  for (const Mutation& mutation : graph.mutations) fixed[mutation.value->id] = true;
  for (const auto& node : graph.nodes) {
    if (!node->is_step()) continue;
    for (Value operand : node->operands) fixed[operand->id] = true;
  }

  std::vector<std::vector<Sym>> strides;
  strides.reserve(graph.nodes.size());
  const LayoutChooser chooser(strides);
  for (const auto& node : graph.nodes) {
    strides.push_back(fixed[node->id]
                          ? contiguous_strides(node->shape)
                          : strides_in_order(node->shape, chooser.order_of(node.get())));
  }
  return strides;
}

}  // namespace wootz
