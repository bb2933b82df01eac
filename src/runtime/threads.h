// Threads, and ways for them to sleep that leave nothing broken in the child of a `fork`.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

namespace wootz {

/// Starts a detached thread that leaves signals to the application's own threads, and has the
/// default floating-point mode. Returns false if the OS refuses.
bool start_background_thread(const char* name, std::function<void()> body);

/// Sleeps if `word` holds `value`. It may return early.
void futex_wait(const std::atomic<uint32_t>& word, uint32_t value,
                std::optional<std::chrono::milliseconds> timeout = std::nullopt);
void futex_wake_all(const std::atomic<uint32_t>& word);

/// A condition variable that, unlike the C library's, does not mind waiters that a fork left
/// behind. Both functions are called with the mutex held.
class Signal {
 public:
  void wait(std::unique_lock<std::mutex>& lock,
            std::optional<std::chrono::milliseconds> timeout = std::nullopt);
  void notify_all();

 private:
  std::atomic<uint32_t> generation_ = 0;
  bool has_waiters_ = false;
};

}  // namespace wootz
