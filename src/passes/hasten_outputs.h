#pragma once

#include "graph/graph.h"

namespace wootz {

/// Moves the views and copies that only lead to an output up to the value that they come from.
/// That value is computed where they stand, and its operands would otherwise live until then.
Graph hasten_outputs(const Graph& graph);

}  // namespace wootz
