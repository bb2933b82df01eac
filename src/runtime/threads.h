#pragma once

#include <functional>

namespace wootz {

/// Starts a detached thread that leaves signals to the application's own threads, and has the
/// default floating-point mode. Returns false if the OS refuses.
bool start_background_thread(const char* name, std::function<void()> body);

}  // namespace wootz
