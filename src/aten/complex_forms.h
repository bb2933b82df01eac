// Lowers an operator on complex numbers, in the way that its declaration names (`Complex`).
#pragma once

#include <functional>

#include "aten/operator.h"

namespace wootz::ops {

/// Whether a tensor, number or dtype among the arguments is complex.
bool has_complex(Arguments& arguments);

/// Runs the operator's own lowering, and may change the arguments.
using LowerDirectly = std::function<Tensors(Arguments&)>;
Tensors lower_complex(const Operator& op, Arguments& arguments, const LowerDirectly& lower);

}  // namespace wootz::ops
