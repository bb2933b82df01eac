#pragma once

#include "graph/builder.h"

namespace wootz {

/// The columns in a panel. It is the same for every target, so that all can share packed weights.
inline constexpr int kPanelWidth = 16;

/// Lays out operands as the templates read them fastest. The right side of a matmul becomes a view
/// of panels, [columns / 16, depth, 16], if it is constant, transposed or read often enough to
/// repay the copy; a transposed left side is stored by rows. An attention bias is stored with
/// queries innermost.
Graph pack_operands(const Graph& graph);
/// Makes panels only of right sides that are constant. A GPU reads any layout about as fast, so no
/// copy during a call would repay itself.
Graph pack_constants(const Graph& graph);

/// The same value, as a view of its panels.
Value in_panels(GraphBuilder& b, Value right);
/// The matrices of `x`, without the batch axes along which they repeat.
Value distinct_matrices(GraphBuilder& b, Value x);
/// Whether the rows of the matrix run across memory.
bool is_transposed(Value matrix, const std::vector<std::vector<Sym>>& strides);
/// Whether it is a view of windows that overlap, which are too large to store.
bool overlaps(Value x);

}  // namespace wootz
