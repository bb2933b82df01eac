#pragma once

#include "kernel/kernel_builder.h"

namespace wootz::math {

/// Needs fused multiply-adds. Near its zeros below -2, its error is small only beside 1.
Reg lgamma(Reg x);

}  // namespace wootz::math
