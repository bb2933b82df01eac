#pragma once

#include "graph/graph.h"

namespace wootz {

/// Does a long reduction in two steps where one would give too few tasks, or would walk down
/// columns through more memory than the caches hold.
Graph split_reductions(const Graph& graph);

}  // namespace wootz
