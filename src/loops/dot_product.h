// Dot products of the narrow numbers in 32-bit words: one instruction where the target has it, and
// else a sequence with the same result.
#pragma once

#include "graph/graph.h"
#include "loops/kernel_builder.h"

namespace wootz {

/// In each lane, `sum` plus the products of the parts of two int32 words, as graph/packing.h has
/// them for BFloat16s, Bytes and SmallBytes. The instruction for bfloat16 takes subnormals as zero.
Reg add_dot_product(prim::Packing packing, Reg left, Reg right, Reg sum);

/// The registers that a step of a tile takes, beside the sums.
struct StepNeeds {
  int registers_per_operand = 1;
  int spare_registers = 0;
  /// For each vector of the tile's width, beside its sums.
  int registers_per_vector = 0;
};

StepNeeds needs_of_dot_product(prim::Packing packing, const Target& target);

}  // namespace wootz
