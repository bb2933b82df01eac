#include "kernel/dot_product.h"

namespace wootz {
namespace {

using prim::Packing;

Reg add_bfloat16s(Reg left, Reg right, Reg sum) {
  KernelBuilder& b = *sum.builder;
  if (b.target().bf16) return b.dot(DotInstruction::AddBFloat16s, {sum, left, right});
  const auto low = [&](Reg word) { return b.bitcast(word << 16, DType::Float32); };
  const auto high = [&](Reg word) { return b.bitcast(word & word.like(-65536), DType::Float32); };
  return fma(low(left), low(right), fma(high(left), high(right), sum));  // the instruction's order
}

Reg add_bytes(Reg left, Reg right, Reg sum, bool pairs_are_small) {
  using enum DotInstruction;
  KernelBuilder& b = *sum.builder;
  if (b.target().vnni) return b.dot(AddBytes, {sum, left, right});
  if (!multiplies_pairs(b.target())) {
    for (int bit = 0; bit < 32; bit += 8) {
      sum = sum + ((left >> bit) & left.like(0xff)) * ((right << (24 - bit)) >> 24);
    }
    return sum;
  }
  if (pairs_are_small) {
    const Reg ones = b.splat(sum.like(0x0001'0001), sum.width);
    return add_short_products(b.dot(BytePairs, {left, right}), ones, sum);
  }
  for (const int first : {0, 1}) {
    sum = add_short_products(alternate_bytes(left, first, false),
                             alternate_bytes(right, first, true), sum);
  }
  return sum;
}

}  // namespace

bool multiplies_pairs(const Target& target) {
  return target.instruction_set != InstructionSet::X86_64 &&
         target.instruction_set != InstructionSet::AArch64;
}

Reg add_short_products(Reg left, Reg right, Reg sum) {
  return sum + sum.builder->dot(DotInstruction::ShortPairs, {left, right});
}

Reg alternate_bytes(Reg word, int first, bool is_signed) {
  KernelBuilder& b = *word.builder;
  const Reg shorts = b.bitcast(word, is_signed ? DType::Int16 : DType::UInt16);
  return b.bitcast((first == 0 ? shorts << 8 : shorts) >> 8, DType::Int32);
}

Reg add_dot_product(Packing packing, Reg left, Reg right, Reg sum) {
  return packing == Packing::BFloat16s
             ? add_bfloat16s(left, right, sum)
             : add_bytes(left, right, sum, packing == Packing::SmallBytes);
}

StepNeeds needs_of_dot_product(Packing packing, const Target& target) {
  if (packing == Packing::BFloat16s) return target.bf16 ? StepNeeds{} : StepNeeds{2, 1};
  if (target.vnni) return {};
  if (!multiplies_pairs(target)) return {4, 1};
  return packing == Packing::SmallBytes ? StepNeeds{1, 2} : StepNeeds{2, 2};
}

}  // namespace wootz
