// Fusion's decisions, from which its nests are built.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "nest/fusion.h"

namespace wootz {

/// One position at which a group reads a value.
struct Use {
  Value value = nullptr;
  int group = 0;
  Index position;
  Sym guard = 1;              // 0 where padding hides the value
  double evaluations = 0;     // how often the group would compute it, at typical sizes
  bool computed = false;      // in the group, rather than loaded
  std::vector<int> operands;  // if computed, the Uses of its operands
  Axes axes;                  // that a Reduce runs over, or that a Gather looks up
};

/// A nest in the making. Its axes are the variables 0 to rank of `domain`.
struct Group {
  Value root = nullptr;  // whose memory it writes
  Shape domain;
  Index target;              // the position in `root` that each point writes
  int value = -1;            // the Use that it writes; none for the border of a Pad
  int partner = -1;          // the Use that it writes to the next element, if it writes pairs
  std::vector<int> indices;  // for a Scatter's updates, the Uses of its index tensors,
  Axes lookups;              // and the axes that they address
  bool writes_updates = false;
  std::vector<int> side_stores;  // the Uses whose values it stores as well
  std::vector<int> uses;
  int next_variable = 0;

  std::optional<VariableSet> rows;
  std::vector<Axes> reduced;  // reductions of equal extents share their variables

  int anchor = -1;    // the Use that a template computes
  Axes anchor_axes;   // the coordinates of the template's result,
  Index from_anchor;  // and the group's own in terms of those

  /// With variables that the group has not used yet.
  Axes new_axes(const Shape& extents);
};

struct FusionPlan {
  std::vector<std::vector<Sym>> strides;  // of each node, were it stored
  std::vector<Values> side_results;       // of each node
  std::vector<Use> uses;
  std::vector<Group> groups;
};

FusionPlan plan_fusion(const Graph& graph, const FusionOptions& options);

inline bool has_template(Value value) {
  return value
      ->is<prim::MatMul, prim::Convolution, prim::WinogradInput, prim::WinogradOutput,
           prim::Attention, prim::FlexAttention, prim::AttentionForward, prim::AttentionBackward,
           prim::Routine, prim::ElementLoop, prim::SparseMatMul, prim::SemiStructuredMatMul,
           prim::ExpertMatMul, prim::QuantizeRows, prim::QuantizedMatMul, prim::PagedAttention,
           prim::JoinAttention, prim::Scan, prim::ArgSort>();
}

/// The number of elements at typical sizes. An empty axis counts as 1.
double typical_count(std::span<const Sym> shape);

bool divides_integers(Value value);

/// Whether two of the group's points may write one element.
bool may_collide(const Group& group);

/// Whether `use.position`, in a Pad, lies within the Pad's operand.
Sym inside_padding(const Use& use);

}  // namespace wootz
