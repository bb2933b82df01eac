#pragma once

#include "nest/nest.h"

namespace wootz {

/// The nest's floating-point operations, with a multiply-add as two.
Sym count_flops(const Nest& nest);

}  // namespace wootz
