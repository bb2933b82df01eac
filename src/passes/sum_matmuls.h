#pragma once

#include "graph/graph.h"

namespace wootz {

/// x V + y W becomes [x y] [V; W], where the weights are constant and x and y together are no
/// larger than the result. So the first product is never stored. Run it after lower_convolutions,
/// since a residual block's two branches end in such a sum.
Graph sum_matmuls(const Graph& graph);

}  // namespace wootz
