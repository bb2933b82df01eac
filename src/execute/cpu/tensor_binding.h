#pragma once

#include <span>

#include "execute/cpu/workspace.h"
#include "execute/tensor_checker.h"

namespace wootz {

/// Gives the CPU's kernels the caller's tensors: as they are where possible, and otherwise as
/// copies.
class TensorBinding {
 public:
  /// The inputs must have passed their checks. If there are `results`, one for each output, those
  /// that are not defined get new Buffers, and their entries in `outputs` are ignored.
  TensorBinding(const Program& program, Workspace& workspace, std::span<const TensorView> inputs,
                std::span<const TensorView> outputs, std::span<Buffer> results, int threads);

  /// Refuses tensors that are malformed, or that share memory where that would change the answer.
  void bind_inputs();
  /// Makes output `index`, or checks the one that the caller provided.
  void bind_output(int index, int64_t bytes);
  /// Copies what the kernels wrote in stand-ins to the caller's tensors.
  void finish();
  /// Withdraws the outputs that a failed run made.
  void abandon() noexcept;

 private:
  void copy_back(Region region, const TensorView& destination) const;

  const Program& program_;
  Workspace& workspace_;
  TensorChecker checker_;
  std::span<const TensorView> inputs_;
  std::span<const TensorView> outputs_;
  std::span<Buffer> results_;
  int threads_;
};

}  // namespace wootz
