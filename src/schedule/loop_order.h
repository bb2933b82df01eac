// Orders and merges the loops of a nest, by how they move through memory.
#pragma once

#include <vector>

#include "nest/nest.h"

namespace wootz {

/// One sweep along a row: a Reduce, the store, or a stage.
struct Pass {
  ExprId reduce = -1;  // none for the store
  std::vector<ExprId> roots;
  Axes axes;  // outermost first
  std::vector<SideStore> side_stores;
  bool is_stage = false;  // it only computes its root, for a later pass
};

struct LoopOrder {
  /// The axes that every pass lies within, outermost first.
  Axes rows;
  /// The reductions in order, then the store.
  std::vector<Pass> passes;
  /// Made once for each row, after the reductions.
  std::vector<SideStore> row_stores;
  /// Variables that stay 0, because their axis was merged into one that now runs past its end.
  std::vector<int> dropped;
  /// Whether vectors run along the last of `rows`, rather than along the last axis of each pass.
  bool vectors_across_rows = true;
};

LoopOrder order_loops(const Nest& nest);

/// The expressions that computing `roots` takes, in order, not looking past a Reduce or `known`.
std::vector<ExprId> reachable(const Nest& nest, const std::vector<ExprId>& roots,
                              const std::function<bool(ExprId)>& known = nullptr);

}  // namespace wootz
