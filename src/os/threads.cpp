#include "os/threads.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cfenv>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <thread>
#include <utility>

namespace wootz {

namespace {

thread_local volatile bool has_thread_locals = false;

enum Start : uint32_t { kPending, kRunning, kFailed };

}  // namespace

bool claim_thread_locals() noexcept {
  // Once freed, this is what the C library finds. It is too large for malloc's lists of fixed
  // sizes.
  constexpr size_t kRoom = 16 << 10;
  void* volatile room = std::malloc(kRoom);
  if (room == nullptr) return false;
  std::free(room);
  has_thread_locals = std::uncaught_exceptions() >= 0;
  return true;
}

bool start_background_thread(const char* name, std::function<void()> body) noexcept {
  // A thread inherits its creator's mask. Faults stay unblocked, so that crash handlers see them.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, signal);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  std::atomic<uint32_t> start = kPending;
  try {
    std::thread([name, body = std::move(body), &start] {
      const bool can_run = claim_thread_locals();
      start = can_run ? kRunning : kFailed;
      futex_wake_all(start);  // if it is gone by now, that is at worst a spurious wake-up
      if (!can_run) return;
      pthread_setname_np(pthread_self(), name);
      std::fesetenv(FE_DFL_ENV);
      body();
    }).detach();
  } catch (const std::exception&) {
    start = kFailed;
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  // Waiting also keeps this thread from taking the memory that the other has just found.
  while (start == kPending) futex_wait(start, kPending);
  return start == kRunning;
}

int thread_id() { return gettid(); }

bool is_main_thread() { return gettid() == getpid(); }

void futex_wait(const std::atomic<uint32_t>& word, uint32_t value,
                std::optional<std::chrono::milliseconds> timeout) {
  const int64_t ms = timeout ? timeout->count() : 0;
  const timespec limit{ms / 1000, ms % 1000 * 1'000'000};
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, timeout ? &limit : nullptr, nullptr, 0);
}

void futex_wake_all(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT32_MAX, nullptr, nullptr, 0);
}

void Signal::wait(std::unique_lock<std::mutex>& lock,
                  std::optional<std::chrono::milliseconds> timeout) {
  const uint32_t seen = generation_;
  has_waiters_ = true;
  lock.unlock();
  futex_wait(generation_, seen, timeout);
  lock.lock();
}

void Signal::notify_all() {
  if (!std::exchange(has_waiters_, false)) return;
  ++generation_;
  futex_wake_all(generation_);
}

}  // namespace wootz
