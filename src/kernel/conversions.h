// Conversions between dtypes in a kernel. A float narrower than float32 is held as its bits.
#pragma once

#include "kernel/kernel_builder.h"

namespace wootz {

/// As `Tensor.to`: narrow floats round to nearest even, by way of float32.
Reg cast(Reg x, DType dtype);

/// A constant of any dtype.
Reg make_constant(KernelBuilder& b, DType dtype, Scalar value);

/// Twice the float4 numbers that codes of graph/packing.h stand for, in the codes' own integer
/// dtype. An unsigned one wraps around.
Reg float4_in_halves(Reg codes);

}  // namespace wootz
