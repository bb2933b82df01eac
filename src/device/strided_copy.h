// Copies between layouts in host memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "device/buffer.h"
#include "device/layout.h"
#include "parallel/thread_pool.h"

namespace wootz {

/// The loops of a copy, outermost first: sorted by the destination's strides, and joined where both
/// sides allow. Strides count elements. There is always at least one loop.
class CopyLoops {
 public:
  struct Loop {
    int64_t size;
    int64_t destination_stride;
    int64_t source_stride;
  };

  CopyLoops(SizeSpan shape, SizeSpan destination_strides, SizeSpan source_strides);

  std::span<const Loop> loops() const { return {loops_.data(), count_}; }
  int64_t num_elements() const;
  /// Whether the copy is one run of consecutive elements.
  bool is_dense() const;

 private:
  std::array<Loop, kMaxRank> loops_;
  size_t count_ = 0;
};

/// Where a tensor starts. Only a packed 4-bit one can start in the middle of a byte.
struct HostPosition {
  std::byte* base;
  int64_t bit_offset;
};

inline HostPosition host_position(const Buffer& buffer) {
  return {buffer.data(), buffer.bit_offset() % 8};
}

// The sides of a copy must not overlap, and need no alignment. Nothing is allocated.
void copy_bytes(std::byte* destination, const std::byte* source, int64_t bytes, ThreadTeam& team);
void copy_strided(HostPosition destination, HostPosition source, const CopyLoops& loops,
                  DType dtype, int threads);

}  // namespace wootz
