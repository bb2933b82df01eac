#include "runtime/interrupt.h"

#include <cstdio>
#include <utility>

#include "base/format.h"

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPause(50);
constexpr std::chrono::seconds kBetweenReports(2);

thread_local InterruptScope* innermost = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      next_question_(Clock::now() + kPause),
      next_report_(Clock::now() + kBetweenReports),
      outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void check_interrupt() {
  InterruptScope* const scope = innermost;
  if (scope == nullptr || Clock::now() < scope->next_question_) return;
  if (scope->should_stop_()) throw Interrupted();
  scope->next_question_ = Clock::now() + kPause;
}

void report_progress(std::string_view what, int done, int total) {
  check_interrupt();
  if (innermost == nullptr || Clock::now() < innermost->next_report_) return;
  std::fputs(format("wootz: {}: {} of {}\n", what, done, total).c_str(), stderr);
  innermost->next_report_ = Clock::now() + kBetweenReports;
}

}  // namespace wootz
