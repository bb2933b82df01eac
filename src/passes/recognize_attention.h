#pragma once

#include "graph/graph.h"

namespace wootz {

/// Turns softmax(Q K^T) V, written out with any scales, biases and masks, into one Attention, if
/// nothing else reads the weights. It expects `simplify` and `share_subexpressions` to have run.
Graph recognize_attention(const Graph& graph);

}  // namespace wootz
