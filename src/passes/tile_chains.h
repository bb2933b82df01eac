#pragma once

#include "graph/graph.h"

namespace wootz {

/// A chain of convolutions or linear layers with large intermediates runs on one band of its rows
/// or images after another, so that those stay in cache. Only fixed sizes are tiled. Run it after
/// fold_into_convolutions, and before winograd and lower_convolutions.
Graph tile_chains(const Graph& graph);

}  // namespace wootz
