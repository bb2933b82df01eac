#include "api/model.h"

#include <utility>

#include "base/error.h"

namespace wootz {

Model::Model(Program program, Signature signature, int threads)
    : Model(std::make_shared<const Shared>(
          Shared{Executable(std::move(program)), std::move(signature), threads})) {}

Model::Model(std::shared_ptr<const Shared> shared) : shared_(std::move(shared)) {
  for (const StateSpec& spec : signature().state) state_.push_back(spec.initial.copy());
}

std::span<const TensorSpec> Model::inputs() const {
  return std::span(program().inputs).first(program().inputs.size() - state_.size());
}

void Model::run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
                std::vector<LaunchTiming>* timings) {
  if (inputs.size() != this->inputs().size()) {
    fail(ErrorKind::Type, "the model takes {} inputs ({}), got {}", this->inputs().size(),
         join(this->inputs(), ", ", [](const TensorSpec& spec) { return spec.name; }),
         inputs.size());
  }
  const RunOptions options{.threads = threads(), .timings = timings};
  if (state_.empty()) return shared_->executable.run(inputs, outputs, options);

  std::vector<Buffer> arguments(inputs.begin(), inputs.end());
  arguments.resize(program().inputs.size());
  for (size_t i = 0; i < state_.size(); ++i) arguments[signature().state[i].slot] = state_[i];
  const std::lock_guard lock(*state_mutex_);
  shared_->executable.run(arguments, outputs, options);
}

void Model::reset() {
  const std::lock_guard lock(*state_mutex_);
  for (size_t i = 0; i < state_.size(); ++i) {
    state_[i].inplace_copy_from(signature().state[i].initial);
  }
}

Model Model::snapshot() const {
  Model other = clone();
  const std::lock_guard lock(*state_mutex_);
  for (size_t i = 0; i < state_.size(); ++i) other.state_[i].inplace_copy_from(state_[i]);
  return other;
}

}  // namespace wootz
