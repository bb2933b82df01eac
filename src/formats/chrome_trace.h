#pragma once

#include <string>

#include "device/profiler.h"

namespace wootz {

/// Saves atomically in the JSON format that Perfetto and chrome://tracing open. Each device is
/// shown as a process, and each stream as a thread.
void save_chrome_trace(const std::string& path, const Trace& trace);

}  // namespace wootz
