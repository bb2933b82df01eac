// A kernel as source text for a GPU. See target/gpu_abi.h.
#pragma once

#include <string>

#include "kernel/kernel.h"
#include "target/gpu_target.h"

namespace wootz {

/// Its parameters are its `buffer_count` buffers and its symbols. Throws if the target lacks a
/// dtype that it computes in, or room for those parameters.
std::string print_kernel(const KernelCode& kernel, const GpuTarget& target);

}  // namespace wootz
