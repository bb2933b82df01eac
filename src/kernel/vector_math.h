// Scalar operations with PyTorch's meaning, built from what the hardware has.
//
// Functions are computed in vectors, within the error bounds that docs/architecture.md lists, or
// else call the C library lane by lane. A lane's result never depends on its neighbours.
#pragma once

#include <vector>

#include "kernel/kernel_builder.h"

namespace wootz {

/// An integer division by zero gives some value and does not trap; reporting it is the caller's.
Reg compute(ScalarOp op, const std::vector<Reg>& operands);

/// These two are as exact as exp, and take fewer instructions. The first needs x <= 0, or NaN.
Reg exp_of_nonpositive(Reg x);
Reg one_plus_exp(Reg x);

/// exp for x <= 0 or NaN, to about 2e-7 of the largest result. Below the normal range it gives 0.
Reg attention_weight(Reg x);

/// Folds the lanes of `x`, in a fixed order.
Reg reduce_lanes(ScalarOp op, Reg x);

}  // namespace wootz
