// In float32, sin and cos work on any CPU. All else needs fused multiply-adds.
#pragma once

#include "kernel/kernel_builder.h"

namespace wootz::math {

Reg sin(Reg x);
Reg cos(Reg x);
Reg tan(Reg x);
Reg asin(Reg x);
Reg acos(Reg x);
Reg atan2(Reg y, Reg x);

}  // namespace wootz::math
