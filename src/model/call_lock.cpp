#include "model/call_lock.h"

#include <chrono>

#include "base/error.h"
#include "os/fork.h"
#include "os/interrupt.h"
#include "os/threads.h"

namespace wootz {

void CallLock::lock() {
  constexpr std::chrono::milliseconds kBetweenInterruptChecks{100};
  const uint32_t this_process = fork_depth() + 1;
  uint32_t previous = 0;
  while ((previous = process_.exchange(this_process)) == this_process) {
    if (thread_.load(std::memory_order_relaxed) == std::this_thread::get_id()) {
      fail(ErrorKind::Runtime,
           "a model with state cannot be called, copied or reset during its own call, as by a "
           "signal handler or one of its operators");
    }
    ++waiters_;
    futex_wait(process_, this_process, kBetweenInterruptChecks);
    --waiters_;
    check_interrupt();
  }
  thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  was_abandoned_ |= previous != 0;
}

void CallLock::unlock() {
  thread_.store({}, std::memory_order_relaxed);
  process_.store(0);
  if (waiters_ > 0) futex_wake_all(process_);
}

void CallLock::require_no_abandoned_call() const {
  if (!was_abandoned_) return;
  fail(ErrorKind::Runtime,
       "this process was forked in the middle of a call, which may have left the model's state "
       "half written; reset() the model, or use a clone()");
}

}  // namespace wootz
