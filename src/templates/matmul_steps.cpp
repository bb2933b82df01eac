#include "templates/matmul_steps.h"

#include <cmath>

#include "loops/conversions.h"

namespace wootz {
namespace {

using prim::Packing;

constexpr int kWordsOfCodes = kNibblesInGroup / kNibblesInWord;

/// The code in nibble `number`, times 16 to the power of `number - shifted`.
Reg code_of(Reg word, int number, int shifted) {
  KernelBuilder& b = *word.builder;
  Reg bits = b.bitcast(word, DType::UInt32) >> (4 * shifted);
  if (shifted < kNibblesInWord - 1) bits = bits & bits.like(15 << (4 * (number - shifted)));
  return b.convert(b.bitcast(bits, DType::Int32), DType::Float32);
}

}  // namespace

MatMulSteps::MatMulSteps(KernelBuilder& builder, const Anchor& anchor)
    : b_(builder),
      packing_(std::get<prim::MatMul>(anchor.primitive).packing),
      step_(step_of(packing_, anchor.operands[0].dtype)),
      has_one_row_(anchor.operands[0].shape.end()[-2] == 1),
      sum_dtype_(packing_ == Packing::None ? anchor.operands[0].dtype : step_.result) {}

StepNeeds MatMulSteps::needs() const {
  if (is_dot_product()) return needs_of_dot_product(packing_, b_.target());
  if (!expands_words()) return {};
  return has_one_row_ ? StepNeeds{.registers_per_vector = 2} : StepNeeds{.spare_registers = 2};
}

RegisterTile MatMulSteps::new_tile(int rows, int vectors) const {
  RegisterTile::MultiplyAdd multiply_add;
  if (is_dot_product()) multiply_add = std::bind_front(add_dot_product, packing_);
  return {b_, sum_dtype_, rows, vectors, b_.lanes_for(sum_dtype_), multiply_add};
}

void MatMulSteps::accumulate(const RegisterTile& tile, const Sym& first, const Sym& count,
                             const Left& left, const Right& right,
                             const std::function<void(Sym)>& each_round) const {
  if (expands_words()) {
    return b_.loop(count, [&](const Sym& step) {
      each_round(step);
      if (packing_ == Packing::Nibbles) return add_group(tile, first + step, left, right);
      add_word(tile, first + step, left, right);
    });
  }
  const Lanes parts = Lanes::all(depth());
  tile.accumulate(
      count,
      [&](int row, const Sym& step) {
        const Reg x = left(row, (first + step) * depth() + parts.number(), parts);
        return is_dot_product() ? b_.bitcast(b_.splat(x, depth()), DType::Int32) : x;
      },
      [&](int vector, const Sym& step) {
        const Reg x = right(vector, first + step);
        return is_dot_product() ? x : cast(x, sum_dtype_);
      },
      each_round);
}

/// A lone row saves a shift: it leaves each byte at the top of the word, and shrinks the left
/// element to match.
void MatMulSteps::add_word(const RegisterTile& tile, const Sym& step, const Left& left,
                           const Right& right) const {
  const bool keeps_top = packing_ == Packing::Bytes && tile.rows() == 1;
  const int bits = 32 / depth();
  std::vector<Reg> words(tile.vectors());
  for (int v = 0; v < tile.vectors(); ++v) words[v] = right(v, step);
  for (int part = 0; part < depth(); ++part) {
    tile.add_product(
        step * depth() + part,
        [&](int row, const Sym& place) {
          const Reg x = left(row, place, {});
          return keeps_top ? x * x.like(0x1p-24) : x;
        },
        [&](int v, const Sym&) {
          const Reg top = words[v] << (32 - bits * (part + 1));
          const Reg alone = top & top.like(-(1 << (32 - bits)));
          if (packing_ == Packing::BFloat16s) return b_.bitcast(alone, DType::Float32);
          return b_.convert(keeps_top ? alone : top >> 24, DType::Float32);
        });
  }
}

/// Several rows share the work of making each weight. A lone row leaves each code where it lies in
/// its word, shrinks the left element to match, and scales once for the group.
void MatMulSteps::add_group(const RegisterTile& tile, const Sym& group, const Left& left,
                            const Right& right) const {
  const auto parameters = [&](int vector) {
    return right(vector, group * right_rows() + kWordsOfCodes);
  };
  const auto scale = [&](int vector) {
    return b_.bitcast(parameters(vector) << 16, DType::Float32);
  };
  const auto offset = [&](int vector) {
    return b_.bitcast((parameters(vector) >> 16) << 16, DType::Float32);
  };
  using Step = std::function<void(int, const Sym&, const std::vector<Reg>&)>;
  const auto for_each_nibble = [&](const Step& step) {
    b_.loop(kWordsOfCodes, [&](const Sym& word) {
      std::vector<Reg> words(tile.vectors());
      for (int v = 0; v < tile.vectors(); ++v) words[v] = right(v, group * right_rows() + word);
      for (int nibble = 0; nibble < kNibblesInWord; ++nibble) {
        step(nibble, group * depth() + word * kNibblesInWord + nibble, words);
      }
    });
  };

  if (tile.rows() > 1) {
    return for_each_nibble([&](int nibble, const Sym& place, const std::vector<Reg>& words) {
      tile.add_product(
          place, [&](int row, const Sym&) { return left(row, place, {}); },
          [&](int v, const Sym&) {
            return fma(code_of(words[v], nibble, nibble), scale(v), offset(v));
          });
    });
  }
  const RegisterTile codes = new_tile(1, tile.vectors());
  const int lanes = b_.lanes_for(sum_dtype_);
  const Local left_sum = b_.local(b_.constant(sum_dtype_, 0), lanes);
  for_each_nibble([&](int nibble, const Sym& place, const std::vector<Reg>& words) {
    const int shifted = nibble == kNibblesInWord - 1 ? nibble : 0;  // out of the sign bit
    const Reg x = b_.splat(left(0, place, {}), lanes);
    left_sum.set(left_sum.get() + x);
    codes.add_product(
        place, [&](int, const Sym&) { return x * x.like(std::ldexp(1.0, 4 * (shifted - nibble))); },
        [&](int v, const Sym&) { return code_of(words[v], nibble, shifted); });
  });
  tile.for_each([&](int, int v, const Local& sum) {
    sum.set(fma(codes.sum(0, v).get(), scale(v), fma(left_sum.get(), offset(v), sum.get())));
  });
}

}  // namespace wootz
