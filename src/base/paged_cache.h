// How the engine tells a decoder's Programs where the keys and values of each sequence lie. Saved
// files depend on all of this.
//
// The cache is a few arrays with one row for each *page*, which holds every layer's keys and values
// for some tokens of one sequence. Attention takes a sequence's keys in *segments* that start at
// fixed positions, and folds the segments' results in order. So a token's result has the same bits
// whichever tokens are computed with it, and however the segments are shared among threads.
#pragma once

#include <cstdint>

namespace wootz {

inline constexpr int kPageTokens = 32;
inline constexpr int kSegmentTokens = 256;
inline constexpr int kMostSpanTokens = 16;
/// Values lie in blocks of this many columns.
inline constexpr int kValueBlock = 16;
inline constexpr int64_t kMostPositions = int64_t{1} << 30;

/// Consecutive tokens of one sequence, and some of its segments. A row of the input "spans".
struct Span {
  /// Among the tokens of the call.
  int32_t first_token = 0;
  int32_t tokens = 0;
  int32_t first_position = 0;
  /// Where the sequence's pages start in the page table.
  int32_t first_page = 0;
  int32_t first_segment = 0;
  int32_t segments = 0;
  /// The result for token `i` is part number `first_part + i * part_stride`.
  int32_t first_part = 0;
  int32_t part_stride = 0;
};

inline constexpr int kSpanFields = sizeof(Span) / sizeof(int32_t);

/// A decoder's inputs, in order. A model with recurrent state then takes a row of it for each
/// sequence, and the arrays of the cache come last.
enum DecoderInput : uint8_t {
  kTokens,     // int64 [T]
  kPositions,  // int64 [T]
  kPicked,     // int64 [L]: the tokens whose logits are wanted
  kPages,      // int64 [T]: the page that takes each token's keys and values
  kSpans,      // int32 [spans, kSpanFields]
  kPageTable,  // int32 [entries]
  kPartEnds,   // int32 [T]: where each token's parts end
  kParts,      // uint8 [parts, 0], which only gives their number
  kFixedDecoderInputs,
};

/// The method that takes a fixed number of one sequence's tokens, in a model with recurrent state.
/// Its main method takes only one token of each sequence.
inline constexpr const char* kChunkMethod = "chunk";
/// An attachment of two int64: how many tokens a sequence may have, and how many ids there are.
inline constexpr const char* kDecoderLimits = "decoder limits";

}  // namespace wootz
