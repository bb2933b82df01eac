// Lets a host stop long work, such as a compilation or a call, that one of its threads is doing.
#pragma once

#include <chrono>
#include <functional>
#include <string_view>

namespace wootz {

/// Not a std::exception, so that no handler of errors takes it for one.
struct Interrupted {};

/// A steady time that moves in steps of a few milliseconds, and takes nanoseconds to read.
std::chrono::milliseconds coarse_time();

/// While it lives, `check_interrupt` on this thread asks the host's `question`, with that `pause`
/// before each time. The question must not throw.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> question,
                          std::chrono::milliseconds pause = std::chrono::milliseconds(50));
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  /// The innermost, or null.
  static InterruptScope* of_this_thread();

  /// Only for the thread that made the scope.
  bool should_stop();

 private:
  friend void report_progress(std::string_view what, int done, int total);

  std::function<bool()> question_;
  std::chrono::milliseconds pause_;
  std::chrono::milliseconds last_question_;
  std::chrono::milliseconds last_report_;
  InterruptScope* outer_;
};

/// Throws Interrupted if the host wants this thread to stop. Call it with no mutex held.
void check_interrupt();
/// The same, for work that may take minutes. A scope means that a person is waiting, so within one
/// this also writes a line to stderr every two seconds.
void report_progress(std::string_view what, int done, int total);

}  // namespace wootz
