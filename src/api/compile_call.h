// Compiles one call of an operator: it chooses the overload, and builds a graph of it alone.
#pragma once

#include <cstdint>
#include <string_view>

#include "api/operator_call.h"
#include "execute/executable.h"

namespace wootz {

/// What the name of a call leaves out.
inline constexpr std::string_view kCallNamespace = "aten.";

struct CompiledCall {
  Executable executable;
  int threads;
  bool is_list;
};

/// The least size along `axis` that shares a compilation with the tensor's own.
int64_t least_size(const CallArgument& argument, int axis);

/// The program's inputs are the call's tensors in order, the positional ones first.
CompiledCall compile_call(const OperatorCall& call, const Device& device);

}  // namespace wootz
