// Compiles a graph for tensors that are not row-major, so that they cross without copies.
#pragma once

#include <optional>
#include <vector>

#include "compiler/compile.h"

namespace wootz {

/// Strides are those of an example, in elements. Where sizes vary, only their order counts.
struct StridedInterface {
  /// An input of fixed shape that is only read may have gaps and overlaps. Such an input must
  /// have the same strides on every call; others are copied when theirs differ.
  std::vector<Sizes> inputs;
  /// For each input, undefined or the contiguous weight that takes its place. One of a half type is
  /// widened to the input's.
  std::vector<Buffer> frozen;
  /// None leaves the layout to the compiler.
  std::vector<std::optional<Sizes>> outputs;
};

/// The Program takes the inputs that are not frozen. Its TensorSpecs have the strides.
Program compile(const Graph& graph, const StridedInterface& interface,
                const CompileOptions& options);

}  // namespace wootz
