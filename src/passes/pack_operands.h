#pragma once

#include "graph/graph.h"

namespace wootz {

/// The columns in a panel. It is the same for every target, so that all can share packed weights.
inline constexpr int kPanelWidth = 16;

/// Lays out operands as the templates read them fastest. The right side of a matmul becomes a view
/// of panels, [columns / 16, depth, 16], if it is constant, transposed or read often enough to
/// repay the copy; a transposed left side is stored by rows. An attention bias is stored with
/// queries innermost.
Graph pack_operands(const Graph& graph);

}  // namespace wootz
