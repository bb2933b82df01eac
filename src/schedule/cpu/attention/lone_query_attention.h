#pragma once

#include "kernel/kernel.h"
#include "nest/nest.h"
#include "target/cpu_target.h"

namespace wootz {

/// The kernel of an attention that has one query in each matrix. It is fast if the rows of its keys
/// lie along memory.
KernelCode lone_query_attention_kernel(const Nest& nest, const CpuTarget& target);

}  // namespace wootz
