#pragma once

#include "graph/graph.h"

namespace wootz {

/// Linear layers that share their input, as Q, K and V do, become one with their weights and biases
/// side by side. A layer with a further epilogue keeps it and stays apart, unless the rows are few.
/// Run it after share_subexpressions.
Graph merge_matmuls(const Graph& graph);

}  // namespace wootz
