#pragma once

#include "graph/graph.h"

namespace wootz {

/// Does a long reduction in two steps where one would give too few tasks, or would walk down
/// columns through more memory than the caches hold.
Graph split_reductions(const Graph& graph);

/// The same for a deep matmul with a small result, unless its right side is constant.
Graph split_deep_products(const Graph& graph);

}  // namespace wootz
