#pragma once

#include "base/precision.h"
#include "graph/graph.h"
#include "target/target.h"
#include "weights/model_weights.h"

namespace wootz {

/// Gives matmuls the narrow operands of graph/packing.h: those that the model has and only widens,
/// and those that `precision` asks for. Run it after lower_convolutions and before pack_operands.
Graph narrow_products(const Graph& graph, const Precision& precision, ModelWeights& weights,
                      const Target& target);

}  // namespace wootz
