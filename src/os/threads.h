// Threads, and ways for them to sleep that leave nothing broken in the child of a `fork`.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

namespace wootz {

/// Makes the calling thread's thread-local data, both Wootz's and that of C++ exceptions, or
/// returns false. In a library that was loaded by `dlopen`, the C library makes it on first use,
/// which may be the throwing of `bad_alloc`, and ends the process if there is no memory for it
/// then.
bool claim_thread_locals() noexcept;

/// Starts a detached thread that leaves signals to the application's own threads, and has the
/// default floating-point mode and its thread-local data. Returns false if the OS refuses any of
/// it.
bool start_background_thread(const char* name, std::function<void()> body) noexcept;

/// The OS's number for the calling thread.
int thread_id();
bool is_main_thread();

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
