// The weights that resizing and grid sampling give to the pixels around a point.
#pragma once

#include "tensor/tensor.h"

namespace wootz::ops {

/// Keys' cubic kernel with the parameter `a`, at a distance of at most 1 and of 1 to 2.
inline Tensor cubic_near(Tensor t, double a) { return ((a + 2) * t - (a + 3)) * t * t + 1; }
inline Tensor cubic_far(Tensor t, double a) { return ((a * t - 5 * a) * t + 8 * a) * t - 4 * a; }

inline constexpr double kSharpCubic = -0.75;

/// For a point that lies `fraction` past a pixel: two weights, or four if `is_cubic`.
inline Tensors tap_weights(bool is_cubic, Tensor fraction) {
  if (!is_cubic) return {1 - fraction, fraction};
  return {cubic_far(fraction + 1, kSharpCubic), cubic_near(fraction, kSharpCubic),
          cubic_near(1 - fraction, kSharpCubic), cubic_far(2 - fraction, kSharpCubic)};
}

/// The derivatives of `tap_weights` by `fraction`.
inline Tensors tap_slopes(bool is_cubic, Tensor fraction) {
  if (!is_cubic) return {-1, 1};
  constexpr double kA = kSharpCubic;
  const auto near = [](Tensor t) { return (3 * (kA + 2) * t - 2 * (kA + 3)) * t; };
  const auto far = [](Tensor t) { return (3 * kA * t - 10 * kA) * t + 8 * kA; };
  return {far(fraction + 1), near(fraction), -near(1 - fraction), -far(2 - fraction)};
}

}  // namespace wootz::ops
