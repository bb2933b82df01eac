// Kernels see an input's elements and never its strides. Where eager PyTorch's answer does depend
// on those, a model has the answer for its example's, and refuses inputs that are laid out
// otherwise.
#pragma once

#include <string>

#include "device/buffer.h"

namespace wootz {

struct LayoutRule {
  /// The Program's input.
  int slot = 0;
  /// The example's. If it has gaps or overlaps, an input must have these very ones. Otherwise the
  /// input's axes must lie in memory in the same order.
  Sizes shape;
  Sizes strides;
  /// Whether there may be gaps between them.
  bool allows_gaps = false;
  /// Whether a torch tensor must start where its storage does. No other kind has an offset.
  bool starts_storage = false;
  /// What in the model depends on the layout.
  std::string reason;
};

}  // namespace wootz
