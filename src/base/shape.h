// Symbolic shapes, and positions within them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/sym.h"

namespace wootz {

using Shape = std::vector<Sym>;
/// A position in a tensor: one expression for each axis.
using Index = std::vector<Sym>;

Sym element_count(std::span<const Sym> shape);
bool is_static(std::span<const Sym> shape);
/// Row-major strides, in elements.
std::vector<Sym> contiguous_strides(const Shape& shape);

/// A shape or a position, followed by `more`.
Index extended(Index first, const Index& more);
/// int32 if it holds every number up to `count`, or else int64.
DType counter_for(const Sym& count);

/// The generic position in `shape`: variable `first_id + d` runs along axis `d`.
Index coordinates(const Shape& shape, int first_id = 0);
/// Replaces variable `d` with `position[d]`.
Sym evaluate_at(const Sym& expression, const Index& position);
Index evaluate_at(const Index& expressions, const Index& position);

/// The sum of each coordinate times its stride.
Sym linearize(const Index& position, const std::vector<Sym>& strides);
/// The position of the element that comes `offset`-th in row-major order.
Index delinearize(const Sym& offset, const Shape& shape);

/// Such as "[s0, 128]".
std::string to_string(const Shape& shape);

}  // namespace wootz
