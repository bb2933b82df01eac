// Whether a constant factor may move from a product's result into its weights. A huge one could
// turn them into infinities that cancel, where the result was finite or plainly infinite.
#pragma once

#include "graph/graph.h"

namespace wootz {

/// Both are false unless it is a Full, a Weight or a view of one, whose elements are known now.
bool is_plainly_moderate(Value factor);
bool is_plainly_huge(Value factor);

}  // namespace wootz
