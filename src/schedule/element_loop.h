// The kernel of an ElementLoop, for every target. A vector goes on until all its lanes are done.
#pragma once

#include "kernel/kernel.h"
#include "nest/nest.h"
#include "target/target.h"

namespace wootz {

KernelCode element_loop_kernel(const Nest& nest, const Target& target);

}  // namespace wootz
