#pragma once

#include <span>

#include "execute/cpu/loaded_code.h"
#include "execute/cpu/workspace.h"
#include "execute/executable.h"
#include "execute/input_checker.h"

namespace wootz {

/// What an Executable is on the CPU. The numbers of inputs and outputs have been checked.
class CpuRunner {
 public:
  /// Both must outlive it.
  CpuRunner(const Program& program, const InputChecker& checker);
  CpuRunner(const CpuRunner&) = delete;
  CpuRunner& operator=(const CpuRunner&) = delete;
  /// Empties the idle workspaces, which may have grown for this Program alone.
  ~CpuRunner();

  void run(std::span<const Buffer> inputs, std::span<Buffer> outputs, const RunOptions& options);
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
           const RunOptions& options);

 private:
  /// `buffers` and `results` are the inputs and the outputs again, or both empty.
  void run(Workspace& workspace, std::span<const TensorView> inputs,
           std::span<const TensorView> outputs, std::span<const Buffer> buffers,
           std::span<Buffer> results, const RunOptions& options) const;

  const Program& program_;
  const InputChecker& checker_;
  LoadedCode code_;
  size_t start_of_commit_;
};

}  // namespace wootz
