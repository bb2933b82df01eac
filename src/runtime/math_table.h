#pragma once

#include "runtime/kernel_abi.h"

namespace wootz {

/// What `KernelContext::math` points to.
const MathPointer* math_table();

}  // namespace wootz
