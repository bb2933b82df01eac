#pragma once

#include "graph/graph.h"
#include "weights/model_weights.h"

namespace wootz {

/// Computes float32 3x3 convolutions of stride 1, and their gradients, by Winograd's method, where
/// a cost model says that it wins: a transform of the input, a batch of matmuls, and a transform
/// back. It takes 2.25 or 4 times fewer products, and its error is several times that of a plain
/// sum. The transform back sums a tile plainly where an outlier would make that error larger.
Graph winograd(const Graph& graph, ModelWeights& weights);

}  // namespace wootz
