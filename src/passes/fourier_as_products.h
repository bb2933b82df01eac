#pragma once

#include "graph/graph.h"

namespace wootz {

/// A Fourier routine of a fixed length becomes a few small matrix products, with turns between.
/// Those keep a GPU busy, where the routine would give each line one thread.
Graph fourier_as_products(const Graph& graph);

}  // namespace wootz
