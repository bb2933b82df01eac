#include "runtime/interrupt.h"

#include <utility>

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPause(50);

thread_local InterruptScope* innermost = nullptr;

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)),
      next_question_(Clock::now() + kPause),
      outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void check_interrupt() {
  InterruptScope* const scope = innermost;
  if (scope == nullptr || Clock::now() < scope->next_question_) return;
  if (scope->should_stop_()) throw Interrupted();
  scope->next_question_ = Clock::now() + kPause;
}

}  // namespace wootz
