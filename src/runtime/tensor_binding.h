#pragma once

#include <span>

#include "runtime/workspace.h"

namespace wootz {

/// Gives the kernels the caller's tensors: as they are where possible, and otherwise as copies.
class TensorBinding {
 public:
  /// The inputs must have passed their checks.
  TensorBinding(const Program& program, Workspace& workspace, std::span<const Buffer> inputs,
                std::span<Buffer> outputs, int threads);

  void bind_inputs();
  /// Makes output `index`, or checks the one that the caller provided.
  void bind_output(int index, int64_t bytes);
  void release_input(int index) const;
  /// Copies what the kernels wrote in stand-ins to the caller's tensors.
  void finish();
  /// Withdraws the outputs that a failed run made.
  void abandon() noexcept;

 private:
  void check_mutated(int index) const;
  void check_provided(int index, std::span<const int64_t> shape) const;
  void copy_back(const TensorSpec& spec, const Workspace::Staging& staging, std::byte* source,
                 const Buffer& destination) const;

  const Program& program_;
  Workspace& workspace_;
  std::span<const Buffer> inputs_;
  std::span<Buffer> outputs_;
  int threads_;
};

}  // namespace wootz
