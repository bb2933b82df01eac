#pragma once

#include "kernel/kernel.h"
#include "nest/nest.h"
#include "target/cpu_target.h"

namespace wootz {

/// Gives a nest that has no anchor its loops, vectors and tasks. A task is a row, or a stretch of
/// neighbouring rows, and makes one pass along it for each reduction and one for the store.
KernelCode schedule_for_cpu(const Nest& nest, const CpuTarget& target);

}  // namespace wootz
