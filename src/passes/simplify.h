#pragma once

#include "graph/graph.h"

namespace wootz {

/// Local rewrites that change no bit of any result: generated values absorb their views, index
/// arithmetic becomes expressions, exact identities go, and work on broadcast operands is done
/// once and then broadcast.
Graph simplify(const Graph& graph);

}  // namespace wootz
