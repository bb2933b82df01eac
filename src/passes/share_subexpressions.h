#pragma once

#include "graph/graph.h"

namespace wootz {

/// Makes nodes that compute the same thing from the same operands into one.
Graph share_subexpressions(const Graph& graph);

}  // namespace wootz
