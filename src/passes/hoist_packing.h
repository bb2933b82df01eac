#pragma once

#include "graph/graph.h"

namespace wootz {

/// Moves the packing of weights out of branches, to where it is folded as a constant, and that of
/// whatever stays the same out of loops. It runs after `pack_operands`.
Graph hoist_packing(const Graph& graph);

}  // namespace wootz
