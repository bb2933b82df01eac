#pragma once

#include "graph/graph.h"

namespace wootz {

/// (x W + b) * s becomes x (W s) + b s, where W and b are constant and s is a moderate constant for
/// each column. Run it after recognize_attention, which needs to see the scale of the scores.
Graph fold_into_matmuls(const Graph& graph);

}  // namespace wootz
