// GPU kernels for the nests that have an anchor. The kernels of one nest run in order, and share
// their scratch.
#pragma once

#include <vector>

#include "kernel/kernel.h"
#include "nest/nest.h"
#include "schedule/tuning.h"
#include "target/target.h"

namespace wootz {

std::vector<KernelCode> gpu_scan_kernels(const Nest& nest, const Target& target);
std::vector<KernelCode> gpu_argsort_kernels(const Nest& nest, const Target& target);

/// The kernels of any nest. An anchor without a template here gets the CPU's, with a thread for
/// each task.
std::vector<KernelCode> gpu_kernels(const Nest& nest, const Target& target,
                                    const Tuning& tuning = {});

}  // namespace wootz
