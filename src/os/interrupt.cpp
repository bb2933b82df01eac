#include "os/interrupt.h"

#include <cstdio>
#include <ctime>
#include <utility>

#include "base/format.h"

namespace wootz {
namespace {

constexpr std::chrono::seconds kBetweenReports(2);

thread_local InterruptScope* innermost = nullptr;

}  // namespace

std::chrono::milliseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::milliseconds(now.tv_sec * 1000 + now.tv_nsec / 1'000'000);
}

InterruptScope::InterruptScope(std::function<bool()> question, std::chrono::milliseconds pause)
    : question_(std::move(question)),
      pause_(pause),
      last_question_(coarse_time()),
      last_report_(last_question_),
      outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

InterruptScope* InterruptScope::of_this_thread() { return innermost; }

bool InterruptScope::should_stop() {
  if (coarse_time() - last_question_ < pause_) return false;
  const bool answer = question_();
  last_question_ = coarse_time();
  return answer;
}

void check_interrupt() {
  if (innermost != nullptr && innermost->should_stop()) throw Interrupted();
}

void report_progress(std::string_view what, int done, int total) {
  check_interrupt();
  if (innermost == nullptr || coarse_time() - innermost->last_report_ < kBetweenReports) return;
  std::fputs(format("wootz: {}: {} of {}\n", what, done, total).c_str(), stderr);
  innermost->last_report_ = coarse_time();
}

}  // namespace wootz
