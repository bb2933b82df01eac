#pragma once

#include <memory>
#include <span>
#include <vector>

#include "execute/executable.h"
#include "execute/gpu/workspace.h"
#include "execute/input_checker.h"

namespace wootz::gpu {

/// What an Executable is on a GPU. The numbers of inputs and outputs have been checked.
class Runner {
 public:
  /// `checker` must outlive it.
  Runner(const std::shared_ptr<const Program>& program, const InputChecker& checker,
         const Device& device);

  void run(std::span<const Buffer> inputs, std::span<Buffer> outputs, const RunOptions& options);

 private:
  const Program& program_;
  const InputChecker& checker_;
  Device device_;
  size_t start_of_commit_;
  std::shared_ptr<const std::vector<Buffer>> weights_;
  std::shared_ptr<WorkspacePool> workspaces_;
};

}  // namespace wootz::gpu
