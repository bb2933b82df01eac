// Reads the words that follow a group's codes (graph/packing.h).
#pragma once

#include "graph/packing.h"
#include "kernel/kernel_builder.h"

namespace wootz {

inline Reg scale_of_group(const PackingTraits& traits, Reg first_word) {
  const bool is_half = traits.scale == GroupScale::BFloat16WithOffset;
  return first_word.builder->bitcast(is_half ? first_word << 16 : first_word, DType::Float32);
}

inline Reg offset_of_group(const PackingTraits& traits, Reg last_word) {
  const bool is_half = traits.scale == GroupScale::BFloat16WithOffset;
  const Reg x = last_word.builder->bitcast(
      is_half ? last_word & last_word.like(-(1 << 16)) : last_word, DType::Float32);
  return traits.scale == GroupScale::CentredFloat32 ? x * x.like(-kCentralNibble) : x;
}

}  // namespace wootz
