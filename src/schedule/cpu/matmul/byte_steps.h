// Ways to multiply many rows of bytes on x86 without VNNI. There the multiplier is the limit, so
// both hand some of its work to the adders. Their sums are exact.
#pragma once

#include "schedule/cpu/matmul/matmul_steps.h"

namespace wootz {

/// For SmallBytes. The sums of pairs are not widened at each step, which takes a multiplication.
/// They are added in 16 bits and wrap around, and a second sum of their high bytes says how often.
std::unique_ptr<MatMulSteps> with_short_sums(KernelBuilder& builder, const Anchor& anchor);

/// For Bytes, which must be widened first. Winograd's inner product halves the multiplications:
/// a0 b0 + a1 b1 is (a0 + b1)(a1 + b0) - a0 a1 - b0 b1, of which the last two depend on one side.
std::unique_ptr<MatMulSteps> with_crossed_sums(KernelBuilder& builder, const Anchor& anchor);

}  // namespace wootz
