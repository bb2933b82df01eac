// The operators behind `wootz.sparse`. They take the arrays of an encoding (see graph/sparse.h),
// which their caller has checked. So they are not in the registry, where a model could name them.
#pragma once

#include <string_view>

#include "aten/operator.h"

namespace wootz::ops {

/// `name` is such as "sparse.mm".
const Operator& sparse_operator(std::string_view name);

}  // namespace wootz::ops
