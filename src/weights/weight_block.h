#pragma once

#include <span>
#include <vector>

#include "device/buffer.h"

namespace wootz {

struct TensorType {
  DType dtype = DType::Float32;
  Sizes shape;
};

/// Contiguous tensors in one block of host memory, so that they can lie on huge pages. Each has a
/// Storage of its own, whose pages go when it does.
std::vector<Buffer> allocate_together(std::span<const TensorType> types);

}  // namespace wootz
