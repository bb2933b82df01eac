// The two sparse encodings, and the products on them. A product of half types is float32, and the
// batch axes of a product's operands are equal.
#pragma once

#include "graph/builder.h"

namespace wootz {

/// Which blocks of a matrix are stored. A line is a row of blocks, or a column of them in a right
/// factor. Line i has the blocks from `starts[i]` to below `starts[i + 1]`, and block j is number
/// `places[j]` along its line. Blocks after the last line's are padding. CSR has blocks of 1 x 1.
///
/// Whoever makes a pattern checks it. Kernels only see to it that they stay within their buffers.
struct BlockPattern {
  Value starts = nullptr;  // [batch..., lines + 1]
  Value places = nullptr;  // [batch..., blocks]
};

/// `blocks` is [batch..., blocks, height, width].
Value blocks_times_dense(GraphBuilder& b, const BlockPattern& pattern, Value blocks, Value dense);
Value dense_times_blocks(GraphBuilder& b, Value dense, const BlockPattern& pattern, Value blocks);
/// The pattern's blocks of a product of dense matrices. Its padding may hold any values.
Value blocks_of_product(GraphBuilder& b, const BlockPattern& pattern, Value left, Value right,
                        const Sym& height, const Sym& width);

/// A right factor that has two of each group of four elements down a column (2:4), in panels.
struct SemiStructured {
  static constexpr int kGroup = 4;
  static constexpr int kPanelWidth = 16;
  static constexpr int kPositionBits = 2;
  static constexpr int kElementsInWord = 32 / kPositionBits;
  static constexpr int kDepthOfWord = 2 * kElementsInWord;

  /// [batch..., panels, words * 16, 16]
  Value elements = nullptr;
  /// int32 [batch..., panels, words, 16]: each element's position in its group, from the low bits
  /// up. A group's first position is below its second.
  Value positions = nullptr;
};

/// No group of `matrices` has more than two elements that are not zero.
SemiStructured compress_semi_structured(GraphBuilder& b, Value matrices);
/// The dense panels, for `join_panels`.
Value expand_semi_structured(GraphBuilder& b, const SemiStructured& matrices);
/// The batch axes of `right` are broadcast to those of `dense`.
Value dense_times_semi_structured(GraphBuilder& b, Value dense, const SemiStructured& right,
                                  const Sym& columns);

}  // namespace wootz
