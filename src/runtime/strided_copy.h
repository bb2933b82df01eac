// Copies between layouts in host memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/buffer.h"
#include "runtime/layout.h"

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

/// The sides must not overlap, and need no alignment. Allocates nothing.
void copy_strided(std::byte* destination, const std::byte* source, const CopyLoops& loops,
                  int element_bytes, int threads);

/// The same for packed 4-bit elements. The offsets count elements.
void copy_strided_nibbles(std::byte* destination, int64_t destination_offset,
                          const std::byte* source, int64_t source_offset, const CopyLoops& loops);

}  // namespace wootz
