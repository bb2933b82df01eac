// Keeps the most recent compilations of operators' calls.
#pragma once

#include <memory>
#include <vector>

#include "api/compile_call.h"

namespace wootz {

/// Compiles the call unless one like it is kept. Appends its tensors to `inputs`, in the order in
/// which the program takes them.
std::shared_ptr<const CompiledCall> compilation_for(const OperatorCall& call,
                                                    std::vector<Buffer>& inputs);

}  // namespace wootz
