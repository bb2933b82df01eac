// Lets one lowering use another operator.
#pragma once

#include <string_view>

#include "aten/argument.h"

namespace wootz::ops {

/// Lowers the declared operator `name`, such as "aten.add.Tensor". The arguments are in the order
/// of its schema, keyword-only ones included; those left out take their defaults.
Tensors call(GraphBuilder& graph, std::string_view name, const Arguments& arguments);

Argument list_argument(const Ints& values);
inline Argument optional_argument(const MaybeTensor& x) { return x ? Argument{*x} : Argument(); }

}  // namespace wootz::ops
