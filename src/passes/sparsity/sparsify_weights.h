#pragma once

#include "base/precision.h"
#include "graph/graph.h"
#include "weights/model_weights.h"

namespace wootz {

/// A float32 matmul whose constant operand is block-sparse or 2:4 becomes a sparse product, where a
/// cost model says that it beats the dense one at `precision`. The product's origin then tells the
/// choice. It runs before the passes that fold into weights and merge them, which would hide their
/// zeros.
Graph sparsify_weights(const Graph& graph, const Precision& precision, ModelWeights& weights);

}  // namespace wootz
