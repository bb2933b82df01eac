// The rules and the costs that decide whether a group takes on the work of a value that it reads.
#pragma once

#include <vector>

#include "nest/fusion_plan.h"

namespace wootz {

class Admission {
 public:
  Admission(const Graph& graph, const FusionOptions& options, FusionPlan& plan);

  /// Whether the use's group can compute its value. If so, the group gets the rows or the anchor
  /// that this takes.
  bool admit(int use_id, bool is_stored = false);
  /// The same, for a value that the group is also to store.
  bool admit_side_store(int use_id);

 private:
  /// Whether one of the group's passes visits each element of the use's value once, and in about
  /// the order of its memory.
  bool covers_once(const Use& use) const;
  /// A use that is not computed by now may yet be a load.
  bool has_room_for_operands(const Group& group, Value value) const;
  bool repeats_work(const Use& use) const;
  bool admit_reduction(const Use& use);
  bool admit_anchor(int use_id);

  const Graph& graph_;
  const FusionOptions& options_;
  FusionPlan& plan_;
  // For each node, whether it only finishes a template's result, or a reduction's.
  std::vector<bool> in_epilogue_;
  std::vector<bool> is_statistic_;
};

}  // namespace wootz
