#include "program/undo.h"

#include <algorithm>
#include <utility>

#include "base/overloaded.h"

namespace wootz {
namespace {

bool precedes_commit(const Step& step) {
  return std::visit(
      Overloaded{[](const step::Launch& launch) { return !launch.faults.empty(); },
                 [](const step::ReadScalar&) { return true; },
                 [](const step::Check&) { return true; }, [](const step::If&) { return true; },
                 [](const step::While&) { return true; },
                 [](const step::WaitHostCall&) { return true; }, [](const auto&) { return false; }},
      step.action);
}

}  // namespace

Step undo_point(Steps undo) { return {step::If{.condition = 0, .then_steps = std::move(undo)}}; }

bool is_undo_point(const step::If& branch) {
  return branch.condition == 0 && branch.else_steps.empty();
}

size_t start_of_commit(const Program& program) {
  const Steps& steps = program.steps;
  if (std::ranges::none_of(program.inputs, &TensorSpec::mutated)) return steps.size();
  return steps.rend() - std::find_if(steps.rbegin(), steps.rend(), precedes_commit);
}

}  // namespace wootz
