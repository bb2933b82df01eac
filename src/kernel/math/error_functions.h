// In float32, erf works on any target. All else needs fused multiply-adds.
#pragma once

#include "kernel/kernel_builder.h"

namespace wootz::math {

Reg erf(Reg x);
Reg erfc(Reg x);

}  // namespace wootz::math
