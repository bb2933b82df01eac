// The packings of a MatMul. Its right side is int32 words, [batch..., steps * words, N], and its
// left side is [batch..., M, steps * depth]. The lowest bits of a word come first along the depth.
//
//   BFloat16s   A word is two bfloat16. The left side is bfloat16 or float32, and the result
//               float32.
//   Bytes       A word is four int8. The left side is uint8 and the result int32, or both are
//               float32.
//   SmallBytes  As Bytes with uint8, but the first two of a word sum to at most 128 in size, and so
//               do the last two. Then the products of a pair sum within 16 bits.
//   Nibbles     A group of 32 weights is four words of eight codes from 0 to 15, then a word of two
//               bfloat16: a scale and an offset. A weight is code * scale + offset. The left side
//               and the result are float32.
//   Float4s     A group of 16 weights is two words of eight codes, then a float32 scale. Codes 0 to
//               14 are twice the float4_e2m1fn numbers in order, from -12 to 12, and a weight is
//               that times the scale. The left side and the result are float32.
//
// Within a step, the left side's elements must be evenly spaced in memory.
#pragma once

#include "graph/graph.h"

namespace wootz {

inline constexpr int kNibblesInWord = 8;
inline constexpr int kNibblesInGroup = 32;
inline constexpr int kFloat4sInGroup = 16;

struct PackedStep {
  int depth = 1;
  int words = 1;
  DType left = DType::Float32;
  DType result = DType::Float32;
};

constexpr PackedStep step_of(prim::Packing packing, DType left) {
  const bool is_float = left == DType::Float32;
  if (is_float && packing == prim::Packing::BFloat16s) return {2, 1};
  if (is_float && packing == prim::Packing::Bytes) return {4, 1};
  switch (packing) {
    case prim::Packing::BFloat16s: return {2, 1, DType::BFloat16};
    case prim::Packing::Bytes:
    case prim::Packing::SmallBytes: return {4, 1, DType::UInt8, DType::Int32};
    case prim::Packing::Nibbles: return {kNibblesInGroup, kNibblesInGroup / kNibblesInWord + 1};
    case prim::Packing::Float4s: return {kFloat4sInGroup, kFloat4sInGroup / kNibblesInWord + 1};
    case prim::Packing::None: break;
  }
  return {};
}

}  // namespace wootz
