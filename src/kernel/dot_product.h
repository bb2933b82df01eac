// Dot products of the narrow numbers in 32-bit words: one instruction where the target has it, and
// else a sequence with the same result.
#pragma once

#include "graph/graph.h"
#include "kernel/kernel_builder.h"
#include "target/product_instructions.h"

namespace wootz {

/// In each lane, the dot product of the parts of two int32 words, on any target. The words are the
/// last two operands, after the sum so far if the form accumulates.
Reg dot_product(const ProductForm& form, const std::vector<Reg>& operands);

/// In each lane, `sum` plus the products of the parts of two int32 words, as graph/packing.h has
/// them for BFloat16s, Bytes and SmallBytes. The instruction for bfloat16 takes subnormals as zero.
Reg add_dot_product(prim::Packing packing, Reg left, Reg right, Reg sum);

/// Whether the target has instructions for kBytePairs and kShortPairs.
bool multiplies_pairs(const Target& target);
/// In each lane, `sum` plus the two products of the int16 halves of two words.
Reg add_short_products(Reg left, Reg right, Reg sum);
/// Bytes `first` and `first + 2` of each word, as its int16 halves.
Reg alternate_bytes(Reg word, int first, bool is_signed);

/// The registers that a step of a tile takes.
struct StepNeeds {
  int registers_per_operand = 1;
  int spare_registers = 0;
  /// For each vector of the tile's width, beside its sums.
  int registers_per_vector = 0;
  int registers_per_sum = 1;
};

StepNeeds needs_of_dot_product(prim::Packing packing, const Target& target);

}  // namespace wootz
