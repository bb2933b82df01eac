#pragma once

#include <span>
#include <vector>

#include "execute/gpu/call.h"
#include "execute/input_checker.h"
#include "execute/tensor_checker.h"

namespace wootz::gpu {

/// Gives a GPU's kernels the caller's tensors: as they are if they are on the device in the
/// kernels' layout, and otherwise as copies.
class Binding {
 public:
  /// Outputs that are not defined get new Buffers.
  Binding(const Program& program, Workspace& workspace, Call& call, std::span<const Buffer> inputs,
          std::span<Buffer> outputs, const RunOptions& options);

  /// Checks the tensors, sets the symbols, and has the call wait if it writes to the host.
  void bind_inputs(const InputChecker& checker);
  /// Makes output `index`, or checks the one that the caller provided.
  void bind_output(int index, int64_t bytes);
  /// Copies what the kernels wrote in stand-ins to the caller's tensors.
  void finish();
  /// Withdraws the outputs that a failed run made.
  void abandon() noexcept;

 private:
  struct StandIn {
    Buffer callers;
    Buffer kernels;
  };

  int64_t locate(const Buffer& tensor, Region region);
  void bind_input(int index, int64_t bytes);

  const Program& program_;
  Workspace& workspace_;
  Call& call_;
  TensorChecker checker_;
  std::span<const Buffer> inputs_;
  std::span<Buffer> outputs_;
  bool results_on_host_;
  int threads_;
  std::vector<StandIn> written_inputs_;
  std::vector<StandIn> written_outputs_;  // one for each output, which may be empty
};

}  // namespace wootz::gpu
