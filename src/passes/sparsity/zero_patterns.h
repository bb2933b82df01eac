// Finds where a constant matrix is zero, by reading the weights that it is made of.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace wootz {

/// Which blocks of a matrix hold anything but zeros. A line is a column of blocks.
struct BlockMap {
  int64_t height = 1;
  int64_t width = 1;
  int64_t lines = 0;
  int64_t places = 0;
  std::vector<uint8_t> is_used;  // [lines, places]

  int64_t count() const;
  /// The map of blocks that are this many times as high and as wide, which must divide the matrix.
  BlockMap coarser(int64_t higher, int64_t wider) const;
};

struct ZeroPattern {
  /// In blocks of one row and `kNarrowestBlock` columns.
  std::optional<BlockMap> blocks;
  /// Whether at most two of each four elements down a column are not zero.
  bool is_semi_structured = false;
};

inline constexpr int64_t kNarrowestBlock = 8;

/// The pattern of the matrix that all of the batch of `matrices` repeats. It sees through views,
/// casts and products of weights, as where a pruned layer keeps its mask, and finds nothing in
/// other values. A dense matrix is given up after about a dozen elements.
ZeroPattern find_zero_pattern(Value matrices, bool wants_semi_structured);

}  // namespace wootz
