// Several independent GPU kernels as one, so that a list of small tensors takes one launch.
#pragma once

#include <span>

#include "kernel/kernel.h"

namespace wootz {

/// Whether each of its threads works alone, and without scratch.
bool can_be_joined(const KernelCode& kernel);

struct JoinedPart {
  const KernelCode* kernel = nullptr;
  int fault_count = 0;
};

/// Its groups, buffers and faults are those of each part in turn.
KernelCode join_kernels(std::span<const JoinedPart> parts);

}  // namespace wootz
