#pragma once

#include <memory>
#include <vector>

#include "device/backend.h"
#include "device/device.h"

namespace wootz::cuda {

class Context;

/// NVIDIA's GPUs, numbered as PyTorch numbers them. A DeviceMemory's handle is its address.
std::vector<std::unique_ptr<Backend>> probe();

/// `device` is of the kind "cuda".
const Context& context_of(const Device& device);

}  // namespace wootz::cuda
