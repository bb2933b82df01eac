#include "passes/batch_siblings.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "base/format.h"
#include "graph/analysis.h"
#include "graph/rewrite.h"

namespace wootz {
namespace {

constexpr size_t kFewestSiblings = 3;
/// Larger parts fill the threads by themselves.
constexpr int64_t kMostElements = 1 << 14;
/// Stacking a larger table costs more time and memory, when the model loads, than it ever saves.
constexpr int64_t kLargestStackedWeight = 1 << 20;
constexpr int kMostDepth = 64;

bool can_batch(Value x) {
  return x->is<prim::Pointwise, prim::Cast, prim::Reduce, prim::MatMul, prim::Gather, prim::View>();
}

bool same_type(Value a, Value b) { return a->dtype == b->dtype && a->shape == b->shape; }

bool alike(Value a, Value b) {
  return can_batch(a) && same_type(a, b) && a->primitive == b->primitive &&
         std::ranges::equal(a->operands, b->operands, same_type);
}

Shape stacked_shape(size_t count, Shape shape) {
  shape.insert(shape.begin(), static_cast<int64_t>(count));
  return shape;
}

/// `position`, which is in terms of the coordinates of a sibling, in terms of those of the stack.
Index within_stack(const Index& position, const Shape& stack) {
  const Index at = coordinates(stack);
  return evaluate_at(position, Index(at.begin() + 1, at.end()));
}

std::shared_ptr<const Origin> origin_of(const Values& siblings) {
  const std::shared_ptr<const Origin>& first = siblings.front()->origin;
  const std::shared_ptr<const Origin>& last = siblings.back()->origin;
  if (!first || !last || *first == *last) return first;
  return std::make_shared<const Origin>(
      Origin{first->op, format("one of {} to {}", first->module_path, last->module_path)});
}

/// Builds the stack of some siblings, along a new first axis.
class Stacker {
 public:
  Stacker(GraphBuilder& b, const Copies& copy, const std::vector<bool>& constant)
      : b_(b), copy_(copy), constant_(constant) {}

  Value stack(const Values& siblings, int depth = 0) {
    Value& known = stacks_[siblings];
    if (known == nullptr) known = build(siblings, depth);
    return known;
  }

  /// Whether it saves kernels, and the siblings go away.
  bool pays(const Values& parts, const std::vector<int>& users) {
    for (Value part : parts) ++reads_[part];
    const auto goes = [&](Value x) { return reads_[x] == users[x->id]; };
    return !has_large_weight_ && kernels_ > copies_ && std::ranges::all_of(replaced_, goes);
  }

 private:
  Value build(const Values& siblings, int depth) {
    Value first = siblings[0];
    const Shape shape = stacked_shape(siblings.size(), first->shape);
    const auto all = [&](auto holds) { return std::ranges::all_of(siblings, holds); };
    if (all([&](Value x) { return x == first; })) return b_.broadcast(copy_(first), shape);
    if (Value view = as_one_view(siblings, shape)) return view;
    if (depth == kMostDepth || !all([&](Value x) { return alike(x, first); }))
      return concatenated(siblings);

    Values operands;
    for (size_t i = 0; i < first->operands.size(); ++i) {
      Values each;
      for (Value x : siblings) ++reads_[each.emplace_back(x->operands[i])];
      operands.push_back(stack(each, depth + 1));
    }
    if (!constant_[first->id]) replaced_.insert(replaced_.end(), siblings.begin(), siblings.end());
    if (depth == 0 || first->is<prim::MatMul>()) ++kernels_;
    b_.set_origin(origin_of(siblings));
    const auto with_number = [&](const Index& position) {
      Index inside = within_stack(position, shape);
      inside.insert(inside.begin(), coordinates(shape)[0]);
      return inside;
    };
    Primitive primitive = first->primitive;
    if (const auto* view = first->as<prim::View>())
      return b_.view(operands[0], shape, with_number(view->position));
    if (auto* reduce = std::get_if<prim::Reduce>(&primitive)) {
      for (int& axis : reduce->axes) ++axis;
    } else if (auto* gather = std::get_if<prim::Gather>(&primitive)) {
      // The number goes last, so that an error names the axis that the model does.
      Index& position = gather->addressing.position = with_number(gather->addressing.position);
      std::rotate(position.begin(), position.begin() + 1, position.end());
      std::vector<int> order(position.size(), 0);
      std::iota(order.begin(), order.end() - 1, 1);
      operands[0] = b_.permute(operands[0], order);
    }
    return b_.add(primitive, operands, first->dtype, shape);
  }

  /// Views of one tensor at even distances, such as its columns. Null for anything else.
  Value as_one_view(const Values& siblings, const Shape& shape) {
    for (Value x : siblings) {
      if (!x->is<prim::View>() || source_of(x) != source_of(siblings[0])) return nullptr;
    }
    const auto position_of = [&](size_t i) { return siblings[i]->as<prim::View>()->position; };
    const Index first = position_of(0);
    Index position = within_stack(first, shape);
    for (size_t d = 0; d < first.size(); ++d) {
      const Sym step = position_of(1)[d] - first[d];
      if (step.has_variables()) return nullptr;
      for (size_t i = 2; i < siblings.size(); ++i) {
        if (position_of(i)[d] != first[d] + step * static_cast<int64_t>(i)) return nullptr;
      }
      position[d] = position[d] + step * coordinates(shape)[0];
    }
    return b_.view(copy_(source_of(siblings[0])), shape, position);
  }

  Value concatenated(const Values& siblings) {
    const bool is_free = std::ranges::all_of(siblings, [&](Value x) { return constant_[x->id]; });
    copies_ += is_free ? 0 : 1;
    has_large_weight_ |= element_count(siblings[0]->shape).hint() >
                         (is_free ? kLargestStackedWeight : kMostElements);
    Values parts;
    for (Value x : siblings) parts.push_back(b_.reshape(copy_(x), stacked_shape(1, x->shape)));
    return b_.concat(parts, 0);
  }

  GraphBuilder& b_;
  const Copies& copy_;
  const std::vector<bool>& constant_;
  std::map<Values, Value> stacks_;
  std::unordered_map<Value, int> reads_;
  Values replaced_;
  // For each sibling: the kernels that go, and the copies that come.
  int kernels_ = 0;
  int copies_ = 0;
  bool has_large_weight_ = false;
};

/// The stack's tensors, laid end to end along their `axis`.
Value end_to_end(GraphBuilder& b, Value stack, int axis) {
  Shape shape(stack->shape.begin() + 1, stack->shape.end());
  const Sym length = shape[axis];
  shape[axis] = length * stack->shape[0];
  Index position = coordinates(shape);
  const Sym along = std::exchange(position[axis], mod(position[axis], length));
  position.insert(position.begin(), floor_div(along, length));
  return b.view(stack, shape, position);
}

/// Whether two parts end in the same operation, seen through the same view.
bool begin_alike(Value a, Value b) { return alike(a, b) && alike(source_of(a), source_of(b)); }

}  // namespace

Graph batch_siblings(const Graph& graph) {
  const std::vector<int> users = count_users(graph);
  const std::vector<bool> constant = find_constants(graph);
  return rewrite_widely(graph, [&](GraphBuilder& b, Value old, const Copies& copy) -> Value {
    const auto* concat = old->as<prim::Concat>();
    if (concat == nullptr || constant[old->id]) return nullptr;
    Values parts;
    for (auto begin = old->operands.begin(); begin != old->operands.end();) {
      const auto end = std::find_if(begin + 1, old->operands.end(),
                                    [&](Value x) { return !begin_alike(*begin, x); });
      const Values siblings(std::exchange(begin, end), end);
      if (siblings.size() >= kFewestSiblings && siblings[0]->shape[concat->axis].bounds().min > 0 &&
          element_count(siblings[0]->shape).hint() <= kMostElements) {
        Stacker stacker(b, copy, constant);
        Value stack = stacker.stack(siblings);
        b.set_origin(old->origin);
        if (stacker.pays(siblings, users)) {
          parts.push_back(end_to_end(b, stack, concat->axis));
          continue;
        }
      }
      for (Value sibling : siblings) parts.push_back(copy(sibling));
    }
    return b.concat(parts, concat->axis);
  });
}

}  // namespace wootz
