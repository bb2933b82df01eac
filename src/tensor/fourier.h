// The discrete Fourier transform, as a few small matrix products with twiddle factors between.
#pragma once

#include "tensor/tensor.h"

namespace wootz::ops {

/// The sign of the exponent.
enum class Direction : int8_t { Forward = -1, Backward = 1 };

/// The first `count` frequencies along `axis`, unscaled. `x` is float32, float64 or complex, and
/// is not empty there. A fixed length takes O(n log n), and one that varies O(n^(4/3)).
Tensor fourier_transform(Tensor x, int axis, Direction direction, const Sym& count);

}  // namespace wootz::ops
