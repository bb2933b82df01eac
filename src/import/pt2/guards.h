// The conditions on the inputs that tracing relied on, which the file gives as Python source.
#pragma once

#include <string_view>

#include "program/signature.h"
#include "tensor/tensor.h"

namespace wootz::pt2 {

/// Appends a check of `guard`, such as "L['x'].size()[0] % 2 == 0". The source is parsed, never
/// evaluated. `inputs` holds the tensor or number of each slot of `signature`.
void check_guard(GraphBuilder& graph, std::string_view guard, const Signature& signature,
                 const ops::Tensors& inputs);

}  // namespace wootz::pt2
