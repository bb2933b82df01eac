// Loops within a lowering, for recurrences that are too long to unroll or whose length is data.
#pragma once

#include <functional>

#include "tensor/tensor.h"

namespace wootz::ops {

/// Takes the number of the step, an int64 of rank 0, and gives the next `carried`, of the same
/// types. It may use no other tensor than its arguments.
using Step = std::function<Tensors(Tensor number, const Tensors& carried, const Tensors& fixed)>;

/// `carried` after `count` steps. `count` is an integer of one element.
Tensors iterate(Tensor count, const Tensors& carried, const Tensors& fixed, const Step& step);

/// The number of a step, as a size.
Sym step_as_size(Tensor number, const Sym& count);

}  // namespace wootz::ops
