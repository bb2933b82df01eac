// Ways to multiply float32 by weights of a narrower type, or by words of them.
#pragma once

#include "schedule/cpu/matmul/matmul_steps.h"

namespace wootz {

/// Each tile turns words into floats for itself.
std::unique_ptr<MatMulSteps> expand_in_registers(KernelBuilder& builder, const Anchor& anchor);

/// A slab of a column becomes floats once, for all the tiles of a block.
std::unique_ptr<MatMulSteps> expand_in_scratch(KernelBuilder& builder, const Anchor& anchor);

/// For Bytes and Nibbles, up to `kFewRows` rows, and a target that `multiplies_pairs`. The codes
/// never become floats: each row's slab is rounded to 15 bits instead, under a power of two. That
/// adds about a hundredth of the error that 8-bit weights have already.
std::unique_ptr<MatMulSteps> in_fixed_point(KernelBuilder& builder, const Anchor& anchor);

}  // namespace wootz
