#pragma once

#include <span>

#include "runtime/workspace.h"

namespace wootz {

/// Gives the kernels the caller's tensors: as they are where possible, and otherwise as copies.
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
  /// Checks a tensor's description, and notes the memory that it covers. Gives the bytes from its
  /// first element to its end.
  int64_t locate(const TensorView& tensor, Region region, bool written);
  void check_sharing();
  void check_provided(int index, SizeSpan shape) const;
  void copy_back(Region region, const TensorView& destination) const;
  const TensorSpec& spec_of(Region region) const;

  const Program& program_;
  Workspace& workspace_;
  std::span<const TensorView> inputs_;
  std::span<const TensorView> outputs_;
  std::span<Buffer> results_;
  int threads_;
};

}  // namespace wootz
