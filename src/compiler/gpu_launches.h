// What a GPU's Program needs once it is assembled.
#pragma once

#include "compiler/kernel_table.h"
#include "program/program.h"

namespace wootz {

/// Whether each of the nest's buffers starts on a boundary of `kGpuAlignment`.
bool has_aligned_buffers(const BoundNest& bound);

/// Leaves each launch only the buffers that its kernel takes, and makes one launch of those that
/// may run together, as far as the target's parameters hold them.
void finish_gpu_launches(Steps& steps, KernelTable& kernels, const GpuTarget& target);

/// Removes the kernels that only joined ones took the place of.
void drop_unused_kernels(Program& program);

}  // namespace wootz
