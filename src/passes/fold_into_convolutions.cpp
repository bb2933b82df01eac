#include "passes/fold_into_convolutions.h"

#include <unordered_map>

#include "graph/analysis.h"
#include "graph/rewrite.h"
#include "graph/views.h"
#include "passes/foldable_factors.h"

namespace wootz {
namespace {

class Folder {
 public:
  explicit Folder(const Graph& graph)
      : constant_(find_constants(graph)), users_(count_users(graph)) {}

  Value fold(GraphBuilder& b, Value old, const Values& operands) {
    if (const auto* attributes = old->as<prim::Convolution>()) {
      Value convolution = with_padding(b, *attributes, operands);
      if (constant_[old->operands[1]->id]) affine_[old] = {convolution, nullptr};
      return convolution;
    }
    const auto* pointwise = old->as<prim::Pointwise>();
    if (pointwise == nullptr ||
        (pointwise->op != ScalarOp::Mul && pointwise->op != ScalarOp::Add)) {
      return nullptr;
    }
    for (const int side : {0, 1}) {
      const auto found = affine_.find(old->operands[side]);
      if (found != affine_.end() && users_[found->first->id] == 1 &&
          can_absorb(found->second, pointwise->op, old->operands[1 - side])) {
        const Affine folded = affine_[old] =
            absorb(b, found->second, pointwise->op, operands[1 - side]);
        if (folded.bias == nullptr) return folded.convolution;
        return b.pointwise(ScalarOp::Add,
                           {folded.convolution, spread_along(b, folded.bias, old->shape, 1)});
      }
    }
    return nullptr;
  }

 private:
  /// A value of the old graph as a convolution plus a bias of shape [channels], in the new.
  struct Affine {
    Value convolution;
    Value bias;
    Values scales;  // that its weight has absorbed
  };

  static Value with_padding(GraphBuilder& b, prim::Convolution attributes, const Values& operands) {
    Value x = operands[0];
    const auto* pad = x->as<prim::Pad>();
    if (pad != nullptr && pad->value.as_double() == 0 && is_static(pad->before) &&
        is_static(pad->after) &&
        pad->before[0] + pad->before[1] + pad->after[0] + pad->after[1] == 0) {
      for (size_t d = 0; d < attributes.stride.size(); ++d) {
        attributes.pad_before[d] += pad->before[d + 2].offset();
        attributes.pad_after[d] += pad->after[d + 2].offset();
      }
      x = x->operands[0];
    }
    return b.convolution(x, operands[1], attributes);
  }

  /// A broadcast to a symbolic shape is not constant, but what it repeats may be.
  bool can_absorb(const Affine& affine, ScalarOp op, Value value) const {
    if (!varies_only_along(value, 1) ||
        !(value->is<prim::Full>() || constant_[source_of(value)->id])) {
      return false;
    }
    return op == ScalarOp::Add ? is_safe_shift(value) : is_safe_scale(with(affine.scales, value));
  }

  static Values with(Values values, Value last) {
    values.push_back(last);
    return values;
  }

  static Affine absorb(GraphBuilder& b, const Affine& affine, ScalarOp op, Value broadcast) {
    Value vector = vector_along(b, broadcast, 1);
    Value bias = affine.bias != nullptr ? b.pointwise(op, {affine.bias, vector}) : nullptr;
    if (op == ScalarOp::Add)
      return {affine.convolution, bias != nullptr ? bias : vector, affine.scales};
    Value weight = affine.convolution->operands[1];
    Value scaled = b.pointwise(ScalarOp::Mul, {weight, spread_along(b, vector, weight->shape, 0)});
    return {copy_node(b, affine.convolution, {affine.convolution->operands[0], scaled}), bias,
            with(affine.scales, vector)};
  }

  std::vector<bool> constant_;
  std::vector<int> users_;
  std::unordered_map<Value, Affine> affine_;
};

}  // namespace

Graph fold_into_convolutions(const Graph& graph) {
  Folder folder(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) {
    return folder.fold(b, old, operands);
  });
}

}  // namespace wootz
