// Whether strided tensors have memory in common, element by element.
#pragma once

#include <cstdint>

#include "execute/tensor_view.h"

namespace wootz {

// The question is a hard one in general, so for contrived strides these give up and say true. The
// strides must be valid: see `extent_in_bits`.

/// Whether a byte belongs to both. The first element of `b` lies `distance` bytes after that of
/// `a`.
bool share_bytes(const TensorView& a, const TensorView& b, int64_t distance);
/// Whether two elements are one place in memory, as in an expanded tensor or sliding windows.
bool overlaps_itself(const TensorView& tensor);

}  // namespace wootz
