#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

namespace wootz {

/// A lock that is held for whole calls, which `fork` cannot wait for. Its value says which process
/// holds it, so a child finds it free. The wait for it can be interrupted.
class CallLock {
 public:
  void lock();
  void unlock();

  /// For its holder. Throws if a call was cut off by a fork, until `forget_abandoned_call`.
  void require_no_abandoned_call() const;
  void forget_abandoned_call() { was_abandoned_ = false; }

 private:
  std::atomic<uint32_t> process_ = 0;
  std::atomic<std::thread::id> thread_;
  std::atomic<int> waiters_ = 0;
  bool was_abandoned_ = false;
};

}  // namespace wootz
