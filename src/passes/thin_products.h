// Matmuls of which one side is a vector, or only a few.
#pragma once

#include "graph/graph.h"

namespace wootz {

/// A few rows times a transposed matrix that is no constant become the transpose of the opposite
/// product, so that the rows are packed on each call and the matrix is not. It is not for the body
/// of a loop, out of which the packing is hoisted.
Graph turn_thin_products(const Graph& graph);

/// A product with one column, which would fill one lane of the template, becomes a reduction.
Graph reduce_thin_products(const Graph& graph);

}  // namespace wootz
