// Windows that slide over the last axes of a tensor, for convolution and pooling.
#pragma once

#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace wootz::ops {

/// One value, at least `least`, for each of `rank` axes. A single value serves them all.
Ints for_each_axis(const Ints& values, int rank, std::string_view name, int64_t least);

struct Window {
  /// An empty `stride` means the size of the window.
  Window(int rank, const Ints& size, const Ints& stride, const Ints& padding, const Ints& dilation,
         bool ceil_mode = false);

  int rank() const { return static_cast<int>(size.size()); }
  /// How many places the window takes along axis `d`, which has `extent` elements.
  Sym places(int d, const Sym& extent) const;
  /// [leading..., places..., size...]: the elements under the window, with `fill` outside `x`.
  Tensor slide(Tensor x, Scalar fill) const;

  Ints size;
  Ints stride;
  Ints padding;
  Ints dilation;
  bool ceil_mode;
};

/// Neighbouring phases of one axis of a transposed convolution that have as many taps. Output `q *
/// stride + phase` of the first gets tap `first_tap + j * tap_step` from input `q - delay - j *
/// dilation`; the next phase has the next taps.
struct Phases {
  int64_t count = 1;
  int64_t taps = 0;
  int64_t first_tap = 0;
  int64_t tap_step = 1;
  int64_t delay = 0;
  int64_t dilation = 1;
};

/// Covers the phases of the stride, in order.
std::vector<Phases> phases_of(int64_t size, int64_t stride, int64_t dilation);

}  // namespace wootz::ops
