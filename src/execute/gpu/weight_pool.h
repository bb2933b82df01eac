#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "device/buffer.h"
#include "device/device.h"

namespace wootz::gpu {

/// The copies of weights on one device. Weights that share host memory share a copy, so the pool
/// must not outlive them.
class WeightPool {
 public:
  /// The bytes of each weight on `device`. They have all arrived when it returns.
  std::vector<Buffer> upload(std::span<const Buffer> weights, const Device& device);

 private:
  std::map<std::pair<const std::byte*, int64_t>, Buffer> copies_;
};

}  // namespace wootz::gpu
