#pragma once

#include "graph/graph.h"

namespace wootz {

/// Where neighbouring parts of a concatenation are small and computed alike, as a recommender's
/// embeddings, norms and towers are, they are computed once, on stacked operands. Run it after
/// share_subexpressions.
Graph batch_siblings(const Graph& graph);

}  // namespace wootz
