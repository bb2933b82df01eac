// The other forms of a value that several passes build.
#pragma once

#include <functional>

#include "graph/builder.h"

namespace wootz {

/// The elements along `axis` of a value that `varies_only_along` it.
Value vector_along(GraphBuilder& b, Value value, int axis);

/// The way back: `vector` along `axis` of `shape`, repeated along the others.
Value spread_along(GraphBuilder& b, Value vector, const Shape& shape, int axis);

/// The same value, stored with `axis` innermost.
Value with_innermost(GraphBuilder& b, Value x, int axis);

/// The first slice along each axis for which `shrink` holds; `broadcast` restores the rest.
Value first_slices(GraphBuilder& b, Value value, const std::function<bool(int axis)>& shrink);

/// The matrices of `x`, without the batch axes along which they repeat.
Value distinct_matrices(GraphBuilder& b, Value x);

/// The same elements in the narrower dtype that they were converted from, or null.
Value before_widening(GraphBuilder& b, Value x);

}  // namespace wootz
