// Lets a host stop long work, such as a compilation, that one of its threads is doing.
#pragma once

#include <chrono>
#include <functional>
#include <string_view>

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
  friend void report_progress(std::string_view what, int done, int total);

  std::function<bool()> should_stop_;
  std::chrono::steady_clock::time_point next_question_;
  std::chrono::steady_clock::time_point next_report_;
  InterruptScope* outer_;
};

/// Throws Interrupted if the host wants this thread to stop. Call it with no lock held.
void check_interrupt();
/// The same, for work that may take minutes. A scope means that a person is waiting, so within one
/// this also writes a line to stderr every two seconds.
void report_progress(std::string_view what, int done, int total);

}  // namespace wootz
