// Conversions between dtypes in a kernel. A half value is held as its 16 bits.
#pragma once

#include "loops/kernel_builder.h"

namespace wootz {

/// As `Tensor.to`: half types round to nearest even, by way of float32.
Reg cast(Reg x, DType dtype);

/// A constant of any dtype.
Reg make_constant(KernelBuilder& b, DType dtype, Scalar value);

}  // namespace wootz
