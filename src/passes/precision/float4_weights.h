#pragma once

#include "graph/graph.h"

namespace wootz {

/// Whether constant matrices are what Packing::Float4s holds: float4 numbers that the model looks
/// up in a table, times scales that do not change within a group. A model has no other way to bring
/// them, since PyTorch can neither export nor convert its float4 dtype.
bool is_scaled_float4(Value matrices);

}  // namespace wootz
