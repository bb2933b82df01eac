#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "execute/input_checker.h"
#include "execute/run_state.h"
#include "os/interrupt.h"
#include "program/undo.h"

namespace wootz {

/// Carries out the steps that are the same on every device: sizes, checks and control flow.
/// `Derived` does those that touch memory, and has `run(steps)`, `read(address, bytes)` and
/// `note_undo(steps)`.
template <class Derived>
class StepInterpreter {
 public:
  StepInterpreter(const StepInterpreter&) = delete;
  StepInterpreter& operator=(const StepInterpreter&) = delete;

  void operator()(const step::EvaluateSize& size) {
    state_.symbols[size.symbol] = value(size.value);
  }

  void operator()(const step::ReadScalar& read) {
    int64_t scalar = 0;
    const auto bytes = std::as_writable_bytes(std::span(&scalar, 1));
    derived().read(read.source, read.dtype == DType::Bool ? bytes.first(1) : bytes);
    state_.symbols[read.symbol] = scalar;
  }

  void operator()(const step::Check& check) {
    if (value(check.condition) != 0) return;
    const std::string sizes = checker_.describe_symbols(check.condition, state_.symbols);
    if (sizes.empty()) throw Error(check.kind, check.message);
    fail(check.kind, "{} ({})", check.message, sizes);
  }

  void operator()(const step::If& branch) {
    if (is_undo_point(branch)) return derived().note_undo(branch.then_steps);
    derived().run(value(branch.condition) != 0 ? branch.then_steps : branch.else_steps);
  }

  void operator()(const step::While& loop) {
    for (derived().run(loop.test); value(loop.condition) != 0; derived().run(loop.test)) {
      check_interrupt();
      derived().run(loop.body);
    }
  }

  void operator()(const step::WaitHostCall& wait) {
    auto& pending = state_.pending_calls;
    const auto call = std::ranges::find(pending, wait.ticket, &RunState::PendingCall::ticket);
    if (call == pending.end()) return;
    const HostCallWait finish = std::move(call->wait);
    pending.erase(call);
    finish();
  }

 protected:
  StepInterpreter(const InputChecker& checker, RunState& state)
      : checker_(checker), state_(state) {}

  /// Calls that an error left pending still use the run's memory, so they are waited for.
  ~StepInterpreter() {
    for (const RunState::PendingCall& call : state_.pending_calls) {
      try {
        call.wait();
      } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
      }
    }
    state_.pending_calls.clear();
  }

  int64_t value(const Sym& sym) const { return sym.evaluate(state_.symbols); }

  /// Where `bytes` bytes start in the address's region, which must hold them.
  int64_t checked_offset(const Address& address, int64_t bytes, int64_t region_bytes) const {
    const int64_t offset = value(address.byte_offset);
    WOOTZ_ASSERT(offset >= 0 && bytes >= 0 && bytes <= region_bytes - offset);
    return offset;
  }

  /// `start` gives the HostCallWait.
  template <class Start>
  void start_call(int ticket, const Start& start) {
    state_.pending_calls.reserve(state_.pending_calls.size() + 1);
    if (HostCallWait wait = start()) state_.pending_calls.push_back({ticket, std::move(wait)});
  }

 private:
  Derived& derived() { return static_cast<Derived&>(*this); }

  const InputChecker& checker_;
  RunState& state_;
};

}  // namespace wootz
