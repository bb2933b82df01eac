#pragma once

#include "tensor/tensor.h"

namespace wootz::ops {

/// Eager reads the tensor that `masked_fill` or `index_fill` fills with as a number, and raises if
/// that lies beyond the range of `dtype`. So does the model. Gives `value` back.
Tensor checked_fill_value(Tensor value, DType dtype);

}  // namespace wootz::ops
