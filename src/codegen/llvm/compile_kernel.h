// The only door to LLVM.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "kernel/kernel.h"
#include "target/cpu_target.h"

namespace wootz {

/// A freestanding ELF object that follows target/kernel_abi.h. Safe to call from many threads.
std::vector<std::byte> compile_kernel(const KernelCode& kernel, const CpuTarget& target);

/// The same code as assembly text, for reading.
std::string kernel_assembly(const KernelCode& kernel, const CpuTarget& target);

}  // namespace wootz
