#pragma once

#include "graph/graph.h"

namespace wootz {

/// A small matmul of a depth up to 4 becomes a sum of products. That fuses with its neighbours, and
/// rounds after each product as a plain loop does. Run it after recognize_attention.
Graph unroll_matmuls(const Graph& graph);

}  // namespace wootz
