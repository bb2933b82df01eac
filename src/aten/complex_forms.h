// How each operator extends to complex numbers. Most lowerings never see one: they are run on the
// parts. An operator that has no form here is refused.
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
