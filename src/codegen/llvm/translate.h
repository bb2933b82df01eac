#pragma once

#include "kernel/kernel.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace wootz {

/// Adds the kernel to `module` as the function `kKernelSymbol`, one instruction at a time.
llvm::Function* translate(const KernelCode& kernel, int register_bytes, llvm::Module& module);

}  // namespace wootz
