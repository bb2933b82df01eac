// The discrete Fourier transform of any length, in O(n log n).
#pragma once

#include "tensor/tensor.h"

namespace wootz::ops {

/// The sign of the exponent.
enum class Direction : int8_t { Forward = -1, Backward = 1 };

/// Which side is real. The other then holds only the first half of the frequencies.
enum class Real : uint8_t { Neither, Input, Output };

inline Sym half_of(const Sym& length) { return floor_div(length, 2) + 1; }

/// Along `axis`, where the signal has `length` points, at least one. `x` is float32, float64 or
/// complex. The result is multiplied by `scale`, which has rank 0.
Tensor fourier_transform(Tensor x, int axis, const Sym& length, Real real, Direction direction,
                         MaybeTensor scale);

/// A complex tensor as floats, with the parts in turn along its last axis, and back.
Tensor in_pairs(Tensor z);
Tensor from_pairs(Tensor x);
/// The first half of a real signal's frequencies along the last axis, and all of them from that.
Tensor half_spectrum(Tensor whole, const Sym& length);
Tensor whole_spectrum(Tensor half, const Sym& length);
/// [rows, columns] of the root of unity whose steps are the product of the coordinates.
Tensor root_table(Tensor like, const Shape& shape, const Sym& period, Direction direction);

}  // namespace wootz::ops
