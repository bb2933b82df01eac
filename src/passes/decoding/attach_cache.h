#pragma once

#include "graph/graph.h"

namespace wootz {

/// Makes a decoder of a graph that takes tokens, their positions, the picked tokens and perhaps a
/// recurrent state. The result has the inputs of base/paged_cache.h, and each SequenceAttention
/// writes its keys and values to the cache, as `dtype`, before it reads them.
Graph attach_cache(const Graph& graph, DType dtype);

}  // namespace wootz
