#pragma once

#include <span>

#include "compiler/kernel_table.h"
#include "nest/fusion.h"
#include "program/program.h"

namespace wootz {

struct AssembleOptions {
  FusionOptions fusion;
  /// False runs each nest by itself.
  bool join_launches = true;
  /// The values of the graph's last inputs. They become the Program's weights.
  std::span<const Buffer> weights;
  /// Inputs of this typical size or more are released after their last use.
  int64_t least_released_bytes = INT64_MAX;
  /// Whether a call that fails must leave its inputs as they were.
  bool is_all_or_nothing = true;
};

/// The steps and the memory plan of a graph that the passes have lowered. The Program's kernels
/// are noted in `kernels`, for the caller to compile.
Program assemble(const Graph& graph, const AssembleOptions& options, KernelTable& kernels);

}  // namespace wootz
