#pragma once

#include <memory>
#include <vector>

#include "device/backend.h"

namespace wootz::opencl {

/// The devices of every installed OpenCL platform that have version 1.2 or later, GPUs first.
std::vector<std::unique_ptr<Backend>> probe();

}  // namespace wootz::opencl
