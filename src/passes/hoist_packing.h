#pragma once

#include "graph/graph.h"

namespace wootz {

/// Moves the packing of weights out of loops and branches, to where it is folded as a constant.
/// It runs after `pack_operands`.
Graph hoist_packing(const Graph& graph);

}  // namespace wootz
