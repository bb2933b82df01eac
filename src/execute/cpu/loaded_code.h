// The loader of CPU kernels.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "program/program.h"
#include "target/kernel_abi.h"

namespace wootz {

/// Kernels mapped side by side and relocated. No page is ever both writable and executable.
class LoadedCode {
 public:
  /// Throws a Value error that names the kernel if an object is damaged or not freestanding.
  /// Code for another CPU loads too, which checks it, but must not be called.
  explicit LoadedCode(std::span<const Kernel> kernels,
                      Architecture architecture = CpuTarget::host().architecture);

  KernelFunction entry(int kernel) const { return entries_[kernel]; }

 private:
  std::shared_ptr<std::byte> mapping_;
  std::vector<KernelFunction> entries_;
};

}  // namespace wootz
