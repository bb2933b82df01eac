#include "kernel/dot_product.h"

#include "base/error.h"

namespace wootz {
namespace {

using prim::Packing;

/// Part `number` of each word, as an int32.
Reg integer_part(Reg word, int number, DType dtype) {
  const int bits = size_in_bits(dtype);
  if (is_signed_integer(dtype)) return (word << (32 - bits - number * bits)) >> (32 - bits);
  return (word >> (number * bits)) & word.like((1 << bits) - 1);
}

/// `sum` plus the products of the `form.depth` parts that start with `first`.
Reg add_integer_parts(const ProductForm& form, Reg left, Reg right, Reg sum, int first) {
  for (int i = first; i < first + form.depth; ++i) {
    const Reg factor = integer_part(left, i, form.left);
    sum = sum + factor * integer_part(right, i, form.right);
  }
  return sum;
}

/// What the instruction for `form` computes, in plain arithmetic.
Reg spelt_out(const ProductForm& form, Reg left, Reg right, Reg sum) {
  KernelBuilder& b = *left.builder;
  if (form == kBFloat16Pairs) {
    const auto low = [&](Reg word) { return b.bitcast(word << 16, DType::Float32); };
    const auto high = [&](Reg word) { return b.bitcast(word & word.like(-65536), DType::Float32); };
    return fma(low(left), low(right),
               fma(high(left), high(right), sum));  // the instruction's order
  }
  if (form.sum == DType::Int32) return add_integer_parts(form, left, right, sum, 0);
  WOOTZ_ASSERT(form.sum == DType::Int16 && !form.accumulates);
  const auto saturated = [&](int first) {
    const Reg exact = add_integer_parts(form, left, right, sum, first);
    return at_most(at_least(exact, sum.like(INT16_MIN)), sum.like(INT16_MAX));
  };
  const Reg low = saturated(0) & sum.like(0xffff);
  return low | (saturated(form.depth) << 16);
}

/// The ways to multiply unsigned by signed bytes, best first.
enum class ByteMethod : uint8_t { Quads, SignedQuads, Pairs, Multiplies };

ByteMethod byte_method(const Target& target) {
  if (has_instruction(target, kByteQuads)) return ByteMethod::Quads;
  if (has_instruction(target, kSignedByteQuads)) return ByteMethod::SignedQuads;
  return multiplies_pairs(target) ? ByteMethod::Pairs : ByteMethod::Multiplies;
}

/// With its top bit flipped, an unsigned byte is a signed one that is less by 128.
Reg add_bytes_as_signed(Reg left, Reg right, Reg sum) {
  KernelBuilder& b = *sum.builder;
  const Reg top_bits = b.splat(sum.like(static_cast<int32_t>(0x8080'8080)), sum.width);
  const Reg excess =
      dot_product(kSignedByteQuads, {b.splat(sum.like(0), sum.width), top_bits, right});
  return dot_product(kSignedByteQuads, {sum - excess, left ^ top_bits, right});
}

Reg add_bytes_in_pairs(Reg left, Reg right, Reg sum, bool pairs_are_small) {
  if (pairs_are_small) {
    const Reg ones = sum.builder->splat(sum.like(0x0001'0001), sum.width);
    return add_short_products(dot_product(kBytePairs, {left, right}), ones, sum);
  }
  for (const int first : {0, 1}) {
    sum = add_short_products(alternate_bytes(left, first, false),
                             alternate_bytes(right, first, true), sum);
  }
  return sum;
}

}  // namespace

Reg dot_product(const ProductForm& form, const std::vector<Reg>& operands) {
  WOOTZ_ASSERT(form.is_dot_product() && operands.size() == (form.accumulates ? 3U : 2U));
  KernelBuilder& b = *operands[0].builder;
  if (native_instruction(b.target(), form)) return b.dot(form, operands);
  return spelt_out(form, operands.end()[-2], operands.back(),
                   form.accumulates ? operands[0] : operands[0].like(0));
}

bool multiplies_pairs(const Target& target) {
  return has_instruction(target, kBytePairs) && has_instruction(target, kShortPairs);
}

Reg add_short_products(Reg left, Reg right, Reg sum) {
  return sum + dot_product(kShortPairs, {left, right});
}

Reg alternate_bytes(Reg word, int first, bool is_signed) {
  KernelBuilder& b = *word.builder;
  const Reg shorts = b.bitcast(word, is_signed ? DType::Int16 : DType::UInt16);
  return b.bitcast((first == 0 ? shorts << 8 : shorts) >> 8, DType::Int32);
}

Reg add_dot_product(Packing packing, Reg left, Reg right, Reg sum) {
  if (packing == Packing::BFloat16s) return dot_product(kBFloat16Pairs, {sum, left, right});
  const ByteMethod method = byte_method(sum.builder->target());
  if (method == ByteMethod::SignedQuads) return add_bytes_as_signed(left, right, sum);
  if (method == ByteMethod::Pairs) {
    return add_bytes_in_pairs(left, right, sum, packing == Packing::SmallBytes);
  }
  return dot_product(kByteQuads, {sum, left, right});
}

StepNeeds needs_of_dot_product(Packing packing, const Target& target) {
  if (packing == Packing::BFloat16s) {
    return has_instruction(target, kBFloat16Pairs) ? StepNeeds{} : StepNeeds{2, 1};
  }
  switch (byte_method(target)) {
    case ByteMethod::Quads: break;
    case ByteMethod::SignedQuads: return {2, 2};
    case ByteMethod::Pairs: return {packing == Packing::SmallBytes ? 1 : 2, 2};
    case ByteMethod::Multiplies: return {4, 1};
  }
  return {};
}

}  // namespace wootz
