#pragma once

#include <vector>

#include "graph/graph.h"

namespace wootz {

/// Constant folding without an interpreter: what is the same on every call becomes a graph of its
/// own, which is compiled like any other and run once.
struct SplitGraph {
  std::vector<Buffer> weights;
  /// Takes `weights`. It folds and packs them, or only copies them.
  Graph prepare;
  /// Takes the original inputs, then the outputs of `prepare`.
  Graph main;
};

/// With `fold` false, only the weights themselves count as constant.
SplitGraph split_constants(const Graph& graph, bool fold);

}  // namespace wootz
