#pragma once

#include "base/precision.h"
#include "graph/builder.h"

namespace wootz {

/// Gives matmuls the narrow operands of graph/packing.h: those that the model has and only widens,
/// and those that `precision` asks for. Tables of embeddings are quantised here too, since a tied
/// head shares one. Run it after lower_convolutions and before pack_operands.
Graph narrow_products(const Graph& graph, const Precision& precision);

/// The same elements in the narrower dtype that they were converted from, or null.
Value before_widening(GraphBuilder& b, Value x);

}  // namespace wootz
