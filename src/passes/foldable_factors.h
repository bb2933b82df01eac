// Whether a constant may move from a product's result into its weights or its bias. A huge one
// could turn them into infinities that cancel, and a tiny one could flush them to zero.
#pragma once

#include "graph/graph.h"

namespace wootz {

/// Whether the elements of `factors`, multiplied together, are known now to be zero or of moderate
/// size. That takes constants, and such arithmetic on them as a batch norm's.
bool is_safe_scale(const Values& factors);
/// Likewise for a term that is added, which may be as small as it likes.
bool is_safe_shift(Value term);

}  // namespace wootz
