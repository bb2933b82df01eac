// Lets a host stop long work, such as a compilation, that one of its threads is doing.
#pragma once

#include <chrono>
#include <functional>

namespace wootz {

/// Not a std::exception, so that no handler of errors takes it for one.
struct Interrupted {};

/// While it lives, `check_interrupt` on this thread asks `should_stop`, some 20 times a second.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> should_stop);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend void check_interrupt();

  std::function<bool()> should_stop_;
  std::chrono::steady_clock::time_point next_question_;
  InterruptScope* outer_;
};

/// Throws Interrupted if the host wants this thread to stop. Call it with no lock held.
void check_interrupt();

}  // namespace wootz
