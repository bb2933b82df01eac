// The operands of a QuantizedMatMul. Both sides are integers with a scale for each *group* of 32
// along the depth. A group's bytes fill eight words: word j has those at j, j + 8, j + 16 and
// j + 24, so that a vector of eight lanes packs them without a shuffle.
//
// The rows are int32 [groups, M, 10]: eight words of int8, and a float32 scale and offset for their
// sum with the weights' codes, which takes off the weights' zero. The first two bytes of a word sum
// to at most 128 in size, and so do the last two. Then the products of such a pair with any
// unsigned bytes sum within 16 bits.
//
// The weights are int32 [experts, panels, groups, bits, 32], and their scales are bfloat16
// [experts, panels, groups, 32]. A weight is (code - zero) * scale. With 4 bits, word j has word j
// of the bytes in its low nibbles and word j + 4 in its high ones.
#pragma once

namespace wootz {

inline constexpr int kGroupDepth = 32;
inline constexpr int kGroupWords = 8;
inline constexpr int kRowScaleWord = kGroupWords;
inline constexpr int kRowOffsetWord = kGroupWords + 1;
inline constexpr int kRowWords = kGroupWords + 2;
inline constexpr int kQuantizedPanelWidth = 32;

constexpr int zero_code(int bits) { return 1 << (bits - 1); }

}  // namespace wootz
