// The packings of a MatMul. Its right side is int32 words, [batch..., steps * words, N], and its
// left side is [batch..., M, steps * depth]. The lowest bits of a word come first along the depth.
// A step is one word of codes; or, where groups have scales, a group's codes and then the words of
// its scale. Within a step, the left side's elements must be evenly spaced in memory.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "graph/graph.h"

namespace wootz {

/// The number that some bits of a word stand for.
enum class WeightCode : uint8_t {
  /// There are no words: the right side holds elements of its own dtype.
  Element,
  BFloat16,
  Int8,
  UInt4,
  /// Codes 0 to 14 are twice the float4_e2m1fn numbers in order, from -12 to 12.
  Float4,
};

/// What follows a group's codes.
enum class GroupScale : uint8_t {
  None,
  /// A weight is code * scale.
  Float32,
  /// Two bfloat16. A weight is code * scale + offset.
  BFloat16WithOffset,
  /// A weight is (code - kCentralNibble) * scale.
  CentredFloat32,
  /// Two words. A weight is code * scale + offset.
  Float32WithOffset,
};

inline constexpr int kCentralNibble = 8;

struct PackingTraits {
  prim::Packing packing;
  /// Ends the name of the primitive, and so of its kernels.
  std::string_view suffix;
  WeightCode code;
  int bits;
  /// How many weights a step takes.
  int depth;
  GroupScale scale = GroupScale::None;
  /// The left side may always be float32. It may be this too, and then the sums are of `sums`.
  std::optional<DType> narrow_left = std::nullopt;
  DType sums = DType::Float32;
  /// Whether a float32 left side may be rounded to 15 bits, since only an option gives it such
  /// weights, whose own error is far larger.
  bool may_round_left = false;

  constexpr int codes_in_word() const { return 32 / bits; }
  constexpr bool has_groups() const { return scale != GroupScale::None; }
  constexpr bool has_offsets() const { return has_groups() && scale != GroupScale::Float32; }
  constexpr int code_words() const { return depth / codes_in_word(); }
  constexpr int words() const {
    if (!has_groups()) return code_words();
    return code_words() + (scale == GroupScale::Float32WithOffset ? 2 : 1);
  }
};

inline constexpr std::array kPackings = {
    PackingTraits{prim::Packing::None, "", WeightCode::Element, 32, 1},
    PackingTraits{prim::Packing::BFloat16s, "_bfloat16", WeightCode::BFloat16, 16, 2,
                  GroupScale::None, DType::BFloat16},
    PackingTraits{prim::Packing::Bytes, "_int8", WeightCode::Int8, 8, 4, GroupScale::None,
                  DType::UInt8, DType::Int32, true},
    // The first two codes of a word sum to at most 128 in size, and so do the last two. Then the
    // products of a pair sum within 16 bits.
    PackingTraits{prim::Packing::SmallBytes, "_int8", WeightCode::Int8, 8, 4, GroupScale::None,
                  DType::UInt8, DType::Int32, true},
    PackingTraits{prim::Packing::Nibbles, "_int4", WeightCode::UInt4, 4, 32,
                  GroupScale::BFloat16WithOffset, std::nullopt, DType::Float32, true},
    PackingTraits{prim::Packing::CentredNibbles, "_int4", WeightCode::UInt4, 4, 32,
                  GroupScale::CentredFloat32},
    PackingTraits{prim::Packing::OffsetNibbles, "_int4", WeightCode::UInt4, 4, 32,
                  GroupScale::Float32WithOffset},
    PackingTraits{prim::Packing::Float4s, "_float4", WeightCode::Float4, 4, 16,
                  GroupScale::Float32},
};

constexpr const PackingTraits& traits_of(prim::Packing packing) {
  return kPackings.at(static_cast<size_t>(packing));
}

static_assert(std::ranges::all_of(kPackings,
                                  [](const auto& row) { return &traits_of(row.packing) == &row; }),
              "the rows are in the order of prim::Packing");

struct PackedStep {
  int depth = 1;
  int words = 1;
  DType left = DType::Float32;
  DType result = DType::Float32;
};

constexpr PackedStep step_of(prim::Packing packing, DType left) {
  const PackingTraits& traits = traits_of(packing);
  if (left != traits.narrow_left) return {traits.depth, traits.words()};
  return {traits.depth, traits.words(), left, traits.sums};
}

}  // namespace wootz
