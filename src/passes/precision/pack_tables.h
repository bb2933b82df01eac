#pragma once

#include "base/precision.h"
#include "graph/graph.h"
#include "weights/model_weights.h"

namespace wootz {

/// A smaller table holds positions, or is a cache of rotations.
bool is_vocabulary(Value table);

/// Stores the tables that embeddings are looked up in. One that is tied to a head lies as the
/// head's operand does, so that it is stored once. With narrow weights, a vocabulary takes 8 bits.
Graph pack_tables(const Graph& graph, const Precision& precision, ModelWeights& weights);

}  // namespace wootz
