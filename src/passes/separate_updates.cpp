#include "passes/separate_updates.h"

#include <algorithm>
#include <set>
#include <utility>

#include "graph/analysis.h"
#include "graph/rewrite.h"

namespace wootz {
namespace {

/// Follows the values that fusion may compute in the nest of a Scatter's updates.
class BaseReads {
 public:
  explicit BaseReads(Value scatter)
      : base_(scatter->operands[0]), write_(*scatter->as<prim::Scatter>()) {}

  /// `is_aligned` says that each element of `x` goes only to the update at its own position.
  bool reads_elsewhere(Value x, bool is_aligned) {
    if (x->id < base_->id || !seen_.emplace(x, is_aligned).second) return false;
    if (source_of(x) == base_) {
      return !is_aligned || write_.combine || !write_.addressing.axes.empty() ||
             position_in_source(x) != write_.addressing.position;
    }
    if (x->is<prim::Materialize, prim::Concat, prim::Scatter, prim::Result>()) return false;
    const bool keeps_places = x->is<prim::Pointwise, prim::Cast, prim::Bitcast>();
    const bool fuses_operands =
        keeps_places || x->is<prim::View, prim::Pad, prim::Gather, prim::Reduce>();
    return std::ranges::any_of(x->operands, [&](Value operand) {
      return fuses_operands ? reads_elsewhere(operand, is_aligned && keeps_places)
                            : source_of(operand) == base_;
    });
  }

 private:
  Value base_;
  const prim::Scatter& write_;
  std::set<std::pair<Value, bool>> seen_;
};

}  // namespace

Graph separate_updates(const Graph& graph) {
  return rewrite(graph, [](GraphBuilder& b, Value old, Values operands) -> Value {
    if (!old->is<prim::Scatter>() ||
        element_count(old->operands[1]->shape).hint() >= element_count(old->shape).hint()) {
      return nullptr;
    }
    for (size_t i = 1; i < operands.size(); ++i) {
      if (BaseReads(old).reads_elsewhere(old->operands[i], true))
        operands[i] = b.materialize(operands[i]);
    }
    return copy_node(b, old, operands);
  });
}

}  // namespace wootz
