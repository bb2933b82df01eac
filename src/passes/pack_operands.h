#pragma once

#include "graph/panels.h"

namespace wootz {

/// Lays out operands as the templates read them fastest, in nested graphs too. The right side of a
/// matmul becomes a view of panels, [columns / 16, depth, 16], and a transposed left side is stored
/// by rows, unless it varies and is stored anyway. An attention bias is stored with queries
/// innermost.
Graph pack_operands(const Graph& graph);
/// Makes panels only of right sides that are constant. A GPU reads any layout about as fast, so no
/// copy during a call would repay itself.
Graph pack_constants(const Graph& graph);

/// The same value, as a view of its panels.
Value in_panels(GraphBuilder& b, Value right, int64_t bands = 1);
/// Whether the rows of the matrix run across memory.
bool is_transposed(Value matrix, const std::vector<std::vector<Sym>>& strides);

}  // namespace wootz
