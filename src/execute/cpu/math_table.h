#pragma once

#include "target/kernel_abi.h"

namespace wootz {

/// What `KernelContext::math` points to.
const MathPointer* math_table();

}  // namespace wootz
