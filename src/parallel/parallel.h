#pragma once

#include <cstdint>
#include <functional>

#include "os/host_info.h"

namespace wootz {

/// Calls `function(i)` for each i in [0, count) on up to `threads` threads, starting the calls in
/// order. Made for coarse, uneven jobs. After an exception no more calls start, and the exception
/// of the lowest i is thrown.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& function);

}  // namespace wootz
