#pragma once

#include <optional>

#include "loops/kernel.h"
#include "loops/loop_order.h"
#include "runtime/target.h"

namespace wootz {

/// For a light pointwise nest that reads along one axis and writes along another: squares are
/// loaded as vectors and turned in registers. Nothing if the nest is not of that kind.
std::optional<KernelCode> schedule_transposing(const Nest& nest, const LoopOrder& order,
                                               const Target& target);

}  // namespace wootz
