#pragma once

#include "graph/graph.h"

namespace wootz {

/// Turns each convolution into a matmul of a view of its input's windows with its weights, which
/// gives channels-last. Only padding is stored; no window is. Depthwise convolutions remain, with
/// their operands laid out for their own template, which needs this pass to have run.
Graph lower_convolutions(const Graph& graph);

}  // namespace wootz
