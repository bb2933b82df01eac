// Matrices stored as panels of a few columns, so that a kernel reads down a panel in order.
#pragma once

#include "graph/builder.h"

namespace wootz {

/// The columns in a panel of a dense factor. It is the same for every target, so that all can share
/// packed weights.
inline constexpr int kPanelWidth = 16;

/// With fewer rows on the left, each element on the right is read only once or twice.
inline constexpr int64_t kRowsWorthPacking = 16;

/// Stores [..., rows, columns] as [..., panels, rows, width], padded with zeros. A constant may be
/// done in several `bands` of rows, one after another.
Value cut_into_panels(GraphBuilder& b, Value matrices, int64_t width, int64_t bands = 1);

/// The view of such panels as matrices again, up to `rows` and `columns`.
Value join_panels(GraphBuilder& b, Value panels, const Sym& rows, const Sym& columns);

}  // namespace wootz
