// GPU kernels for products, convolutions and attention. Each reads operands of any layout, and
// stays within the target's limits. Where there are several, they run in order and share scratch.
#pragma once

#include <vector>

#include "kernel/kernel.h"
#include "nest/nest.h"
#include "schedule/tuning.h"
#include "target/gpu_target.h"

namespace wootz::gpu {

/// Also for a 2:4 right factor, which is expanded as it is read.
std::vector<KernelCode> matmul_kernels(const Nest& nest, const GpuTarget& target,
                                       const Tuning& tuning);
std::vector<KernelCode> attention_kernels(const Nest& nest, const GpuTarget& target,
                                          const Tuning& tuning);
KernelCode sparse_matmul_kernel(const Nest& nest, const GpuTarget& target);
KernelCode depthwise_kernel(const Nest& nest, const GpuTarget& target, const Tuning& tuning);

}  // namespace wootz::gpu
