#pragma once

#include "graph/graph.h"

namespace wootz {

/// Moves scales and zero points from before an operation to after it, so that it works on the 8-bit
/// codes themselves: those of weights around a matmul or convolution, those of its input too if it
/// has one scale, and those around a maximum. The result is still written in float32; it is
/// `narrow_products` that reads the bytes. Run it after the passes that fold scales into weights.
Graph factor_scales(const Graph& graph);

}  // namespace wootz
