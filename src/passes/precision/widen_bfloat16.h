#pragma once

#include "graph/graph.h"

namespace wootz {

/// Stores the left side of each bfloat16 matmul as float32, with the same values. That is faster on
/// a target without the dot product, which would unpack each element again for every tile. It
/// changes no weight, so it can run for one target, after the passes that all share.
Graph widen_bfloat16(const Graph& graph);

}  // namespace wootz
