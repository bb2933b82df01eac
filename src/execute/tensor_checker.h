// The checks of a caller's tensors that go beyond dtypes and shapes, for any device.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "execute/run_state.h"

namespace wootz {

/// Sizes or strides, on the stack.
class StackSizes {
 public:
  StackSizes(std::span<const Sym> syms, std::span<const int64_t> symbols);
  static StackSizes strides_of(const TensorView& tensor) { return StackSizes(tensor); }

  operator SizeSpan() const { return {values_.data(), count_}; }
  Sizes to_sizes() const { return {values_.data(), values_.data() + count_}; }

 private:
  explicit StackSizes(const TensorView& tensor);

  std::array<int64_t, kMaxRank> values_;
  size_t count_;
};

/// Whether a tensor that starts at `start` has those strides, and its elements are aligned.
bool kernels_can_use(const TensorView& tensor, Location start, SizeSpan strides);
/// The bytes that a tensor in the kernels' layout takes.
int64_t bytes_needed(DType dtype, SizeSpan shape, SizeSpan strides);
/// "input" or "output".
std::string_view role_of(Region region);

class TensorChecker {
 public:
  TensorChecker(const Program& program, RunState& state);

  const TensorSpec& spec_of(Region region) const;
  /// Checks a tensor's description, and notes the memory that it covers. Gives the bytes from its
  /// first element, at `start`, to its end.
  int64_t locate(const TensorView& tensor, Location start, Region region);
  /// Refuses tensors that share memory where that would change the answer, once all are located.
  void check_sharing();
  /// Checks an output that the caller provided against the result's `shape`.
  void check_provided(int index, const TensorView& output, SizeSpan shape) const;

 private:
  /// Of two tensors whose footprints intersect.
  void check_neighbours(const RunState::Footprint& a, const RunState::Footprint& b);

  const Program& program_;
  RunState& state_;
};

}  // namespace wootz
