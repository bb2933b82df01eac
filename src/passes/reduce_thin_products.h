#pragma once

#include "graph/graph.h"

namespace wootz {

/// A matrix times a vector becomes a sum of products, if the matmul template would fill only one
/// lane or would have to pack the matrix on every call. Run it before split_reductions.
Graph reduce_thin_products(const Graph& graph);

}  // namespace wootz
