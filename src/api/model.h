// A compiled model: its Program, how arguments map to that, and its state.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/executable.h"
#include "runtime/program.h"
#include "runtime/signature.h"

namespace wootz {

/// Any number of threads may call one Model. If it has state, their calls run one at a time.
class Model {
 public:
  Model(Program program, Signature signature, int threads);

  const Program& program() const { return shared_->executable.program(); }
  const Signature& signature() const { return shared_->signature; }
  int threads() const { return shared_->threads; }
  /// What the caller passes: the Program's inputs without the state.
  std::span<const TensorSpec> inputs() const;
  std::span<const TensorSpec> outputs() const { return program().outputs; }

  /// Takes `inputs` and `outputs` as `Executable::run` does, and updates the state.
  void run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
           std::vector<LaunchTiming>* timings = nullptr);

  /// The live buffers, in the order of `signature().state`. They stay the same Buffers for good.
  std::span<const Buffer> state() const { return state_; }
  /// Restores the state that was exported.
  void reset();
  /// A model with the exported state that shares this one's code and weights.
  Model clone() const { return Model(shared_); }
  /// As `clone`, with a copy of the present state.
  Model snapshot() const;

 private:
  struct Shared {
    Executable executable;
    Signature signature;
    int threads = 1;
  };

  explicit Model(std::shared_ptr<const Shared> shared);

  std::shared_ptr<const Shared> shared_;
  std::vector<Buffer> state_;
  std::unique_ptr<std::mutex> state_mutex_ = std::make_unique<std::mutex>();
};

}  // namespace wootz
