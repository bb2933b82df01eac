#pragma once

#include <optional>

#include "kernel/kernel.h"
#include "schedule/loop_order.h"
#include "target/target.h"

namespace wootz {

/// Loads that run along memory on another axis than the store does, which is the last of the rows.
struct Transposition {
  Axis read;
  std::vector<ExprId> loads;
  Axes outer;  // the rows but for those two
};

/// Neither axis is typically below `shortest`.
std::optional<Transposition> find_transposition(const Nest& nest, const LoopOrder& order,
                                                int64_t shortest);

/// For a light pointwise nest that reads along one axis and writes along another: squares are
/// loaded as vectors and turned in registers. Nothing if the nest is not of that kind.
std::optional<KernelCode> schedule_transposing(const Nest& nest, const LoopOrder& order,
                                               const Target& target);

}  // namespace wootz
