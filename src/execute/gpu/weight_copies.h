#pragma once

#include <span>
#include <vector>

#include "device/buffer.h"
#include "device/device.h"

namespace wootz::gpu {

/// The bytes of each weight on `device`. They have all arrived when it returns. Weights that share
/// host memory share a copy for as long as any Program uses it.
std::vector<Buffer> upload_weights(std::span<const Buffer> weights, const Device& device);

}  // namespace wootz::gpu
