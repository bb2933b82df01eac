#include "schedule/cpu/matmul/narrow_weight_steps.h"

#include <cmath>

#include "base/error.h"
#include "kernel/conversions.h"
#include "kernel/vector_math.h"
#include "schedule/group_scales.h"

namespace wootz {
namespace {

constexpr int kNibblesInWord = 8;

Reg as_float(Reg bits) { return bits.builder->bitcast(bits, DType::Float32); }

/// One part of a word, alone in its highest bits.
Reg at_top(Reg word, int bits, int part) {
  return (word << (32 - bits * (part + 1))) & word.like(-(1 << (32 - bits)));
}

/// A code as a float that is too large by a power of two.
struct Enlarged {
  Reg code;
  int bits = 0;

  Reg shrink(Reg x) const { return bits == 0 ? x : x * x.like(std::ldexp(1.0, -bits)); }
  Reg value() const { return shrink(code); }
};

Enlarged byte(Reg word, int part) {
  return {word.builder->convert(at_top(word, 8, part), DType::Float32), 24};
}

Enlarged nibble(Reg word, int part) {
  KernelBuilder& b = *word.builder;
  if (part < kNibblesInWord - 1)
    return {b.convert(word & word.like(15 << (4 * part)), DType::Float32), 4 * part};
  const Reg last = b.bitcast(word, DType::UInt32) >> (4 * part);  // out of the sign bit
  return {b.convert(b.bitcast(last, DType::Int32), DType::Float32)};
}

Enlarged float4(Reg word, int part) {
  KernelBuilder& b = *word.builder;
  // Half of a word's codes are decoded at once, as bytes.
  const Reg codes = b.bitcast((word >> (part % 2 * 4)) & word.like(0x0f0f'0f0f), DType::UInt8);
  return byte(b.bitcast(float4_in_halves(codes), DType::Int32), part / 2);
}

/// What the ways share: how a step's words are read.
class WeightSteps : public MatMulSteps {
 public:
  using MatMulSteps::MatMulSteps;

  int64_t longest_slab(int64_t fitting) const override { return fitting / depth(); }

 protected:
  /// Gives one vector of the weights at some place along the depth.
  using Weights = std::function<Reg(int vector)>;

  const PackingTraits& traits() const { return traits_of(packing_); }
  int depth_of_word() const { return traits().codes_in_word(); }

  /// Emits `body` for the vectors of each word of a step, and the place of its first weight.
  void for_each_word(const Strip& strip, const Sym& step, int vectors,
                     const std::function<void(const Sym&, const std::vector<Reg>&)>& body) const {
    b_.loop(traits().code_words(), [&](const Sym& word) {
      std::vector<Reg> words(vectors);
      for (int v = 0; v < vectors; ++v) words[v] = strip.right(v, step * right_rows() + word);
      body(step * depth() + word * depth_of_word(), words);
    });
  }

  void for_each_place(const Strip& strip, const Sym& step, int vectors,
                      const std::function<void(const Sym&, const Weights&)>& body) const {
    for_each_word(strip, step, vectors, [&](const Sym& first, const std::vector<Reg>& words) {
      for (int part = 0; part < depth_of_word(); ++part) {
        body(first + part, [&](int v) { return weight(strip, step, v, words[v], part); });
      }
    });
  }

  /// The shifter is the limit, so a part stays where it is in its word if it can.
  Reg weight(const Strip& strip, const Sym& step, int vector, Reg word, int part) const {
    const Reg x = code(word, part).value();
    return traits().has_groups() ? scaled(x, strip, step, vector) : x;
  }

  Enlarged code(Reg word, int part) const {
    switch (traits().code) {
      case WeightCode::BFloat16: return {as_float(at_top(word, 16, part))};
      case WeightCode::Int8: return byte(word, part);
      case WeightCode::UInt4: return nibble(word, part);
      case WeightCode::Float4: return float4(word, part);
      case WeightCode::Element: break;
    }
    return {cast(word, DType::Float32)};
  }

  Reg scaled(Reg x, const Strip& strip, const Sym& group, int vector) const {
    if (!traits().has_offsets()) return x * scale(strip, group, vector);
    return fma(x, scale(strip, group, vector), offset(strip, group, vector));
  }

  /// One of the words after a group's codes.
  Reg parameter(const Strip& strip, const Sym& group, int vector, int which) const {
    return strip.right(vector, group * right_rows() + traits().code_words() + which);
  }
  Reg scale(const Strip& strip, const Sym& group, int vector) const {
    return scale_of_group(traits(), parameter(strip, group, vector, 0));
  }
  Reg offset(const Strip& strip, const Sym& group, int vector) const {
    const int last = traits().words() - traits().code_words() - 1;
    return offset_of_group(traits(), parameter(strip, group, vector, last));
  }

  /// Adds a group's products to `tile`, from those with its codes and the sums of its rows.
  void add_group(const RegisterTile& tile, const Strip& strip, const Sym& group,
                 const RegisterTile& with_codes, const std::function<Reg(int row)>& sum_of) const {
    tile.for_each([&](int row, int v, const Local& sum) {
      if (traits().has_offsets()) sum.set(fma(sum_of(row), offset(strip, group, v), sum.get()));
      sum.set(fma(b_.convert(with_codes.sum(row, v).get(), DType::Float32), scale(strip, group, v),
                  sum.get()));
    });
  }
};

class InRegisters : public WeightSteps {
 public:
  InRegisters(KernelBuilder& builder, const Anchor& anchor)
      : WeightSteps(builder, anchor), has_one_row_(anchor.operands[0].shape.end()[-2] == 1) {}

  StepNeeds needs() const override {
    return has_one_row_ ? StepNeeds{.registers_per_vector = 2} : StepNeeds{.spare_registers = 2};
  }

  RegisterTile multiply(const Slab& slab) const override {
    const RegisterTile tile = new_tile(slab, DType::Float32);
    slab.for_each_strip([&](const Strip& strip) {
      for_each_step(strip, [&](const Sym& step) {
        if (slab.rows == 1 && traits().has_groups()) return add_lone_group(tile, slab, strip, step);
        if (slab.rows == 1 && traits().code == WeightCode::Int8)
          return add_lone_bytes(tile, strip, step);
        for_each_place(strip, step, slab.vectors, [&](const Sym& place, const Weights& weights) {
          tile.add_product(
              place, [&](int row, const Sym&) { return strip.left(row, place, {}); },
              [&](int v, const Sym&) { return weights(v); });
        });
      });
    });
    return tile;
  }

 private:
  /// A lone row shrinks its own element, in place of each vector of codes.
  static void add_lone(const RegisterTile& tile, Reg x, const std::function<Enlarged(int)>& codes) {
    tile.for_each([&](int, int v, const Local& sum) {
      const Enlarged enlarged = codes(v);
      sum.set(fma(enlarged.shrink(x), enlarged.code, sum.get()));
    });
  }

  void add_lone_bytes(const RegisterTile& tile, const Strip& strip, const Sym& step) const {
    for (int part = 0; part < depth(); ++part) {
      add_lone(tile, strip.left(0, step * depth() + part, {}),
               [&](int v) { return byte(strip.right(v, step), part); });
    }
  }

  /// The group is scaled once.
  void add_lone_group(const RegisterTile& tile, const Slab& slab, const Strip& strip,
                      const Sym& group) const {
    const RegisterTile with_codes = new_tile(slab, DType::Float32);
    const Local left_sum = b_.local(b_.constant(DType::Float32, 0), lanes_.width);
    for_each_word(strip, group, slab.vectors, [&](const Sym& first, const std::vector<Reg>& words) {
      for (int part = 0; part < depth_of_word(); ++part) {
        const Reg x = b_.splat(strip.left(0, first + part, {}), lanes_.width);
        left_sum.set(left_sum.get() + x);
        add_lone(with_codes, x, [&](int v) { return code(words[v], part); });
      }
    });
    add_group(tile, strip, group, with_codes, [&](int) { return left_sum.get(); });
  }

  bool has_one_row_;
};

class InScratch : public WeightSteps {
 public:
  using WeightSteps::WeightSteps;

  int depth_in_round() const override { return RegisterTile::kUnroll; }
  bool stages_right() const override { return true; }

  void reserve(int64_t /*rows*/, int64_t steps, int vectors) override {
    floats_ = b_.scratch(DType::Float32, steps * depth() * vectors * lanes_.width);
  }

  void stage_right(const Slab& slab) const override {
    slab.for_each_strip([&](const Strip& strip) {
      b_.loop(strip.steps, [&](const Sym& step) {
        for_each_place(strip, step, slab.vectors, [&](const Sym& place, const Weights& weights) {
          for (int v = 0; v < slab.vectors; ++v)
            b_.store(floats_, slot(slab, strip, place, v), weights(v), lanes_);
        });
      });
    });
  }

  RegisterTile multiply(const Slab& slab) const override {
    const RegisterTile tile = new_tile(slab, DType::Float32);
    slab.for_each_strip([&](const Strip& strip) {
      tile.accumulate(
          strip.steps * depth(),
          [&](int row, const Sym& place) { return strip.left(row, place, {}); },
          [&](int v, const Sym& place) {
            return b_.load(floats_, slot(slab, strip, place, v), lanes_);
          },
          strip.each_round);
    });
    return tile;
  }

 private:
  Sym slot(const Slab& slab, const Strip& strip, const Sym& place, int vector) const {
    return ((strip.first * depth() + place) * slab.vectors + vector) * lanes_.width +
           lanes_.number();
  }

  Memory floats_;
};

/// A shift and a mask take the same part of each half of a word. So a staged word holds the two
/// left elements that lie half a word apart, and one instruction multiplies both.
class InFixedPoint : public WeightSteps {
 public:
  using WeightSteps::WeightSteps;

  StepNeeds needs() const override {
    return {.spare_registers = 2,
            .registers_per_vector = 1,
            .registers_per_sum = traits().has_groups() ? 2 : 1};
  }
  int64_t longest_slab(int64_t /*fitting*/) const override { return kDeepest / depth(); }
  bool stages_left() const override { return true; }

  void reserve(int64_t /*rows*/, int64_t steps, int /*vectors*/) override {
    WOOTZ_ASSERT(steps * depth() <= kDeepest);
    pairs_ = b_.scratch(DType::Int32, kFewRows * kPairsInRow);
    sums_ = b_.scratch(DType::Float32, kFewRows * kGroupsInRow);
    units_ = b_.scratch(DType::Float32, kFewRows);
  }

  void stage_left(const Slab& slab) const override {
    const Sym& row = slab.first_row;
    const Reg power = largest_power(slab);
    // If that is infinite, the difference makes the whole row NaN.
    b_.store(units_, row, power * power.like(std::ldexp(1.0, -kBits)) + (power - power));
    const Reg inverse = power.like(1 << kBits) / power;
    const Local sum = b_.local(power.like(0), kAtOnce);
    const auto store_sum = [&](const Sym& group) {
      b_.store(sums_, row * kGroupsInRow + group, reduce_lanes(ScalarOp::Add, sum.get()));
      sum.set(power.like(0));
    };
    slab.for_each_strip([&](const Strip& strip) {
      const auto round = [&](const Sym& place, const Lanes& lanes) {
        // This leaves the nearest whole number in the low bits.
        const Reg shift = power.like(0x1.8p23);
        const Reg shifted = fma(load_or_zero(strip, place, lanes), inverse, shift);
        sum.set(sum.get() + (shifted - shift));
        const Lanes half = Lanes::all(kAtOnce / 2);
        b_.store(pairs_, pair_at(row, strip, place - lanes.number()) + half.number(),
                 in_pairs(shifted), half);
      };
      if (!traits().has_groups()) return b_.vector_loop(strip.steps * depth(), kAtOnce, round);
      b_.loop(strip.steps, [&](const Sym& group) {
        const Lanes all = Lanes::all(kAtOnce);
        for (int i = 0; i < depth(); i += kAtOnce) round(group * depth() + i + all.number(), all);
        store_sum(strip.first + group);
      });
    });
    if (!traits().has_groups()) store_sum(0);
  }

  RegisterTile multiply(const Slab& slab) const override {
    const RegisterTile tile = new_tile(slab, DType::Float32);
    if (traits().has_groups()) {
      add_nibbles(tile, slab);
    } else {
      add_bytes(tile, slab);
    }
    tile.for_each([&](int row, int, const Local& sum) {
      sum.set(sum.get() * b_.load(units_, slab.first_row + row));
    });
    return tile;
  }

 private:
  /// Below a row's largest power of two, this many bits are kept.
  static constexpr int kBits = 13;
  /// A deeper sum of such numbers times bytes may not fit int32.
  static constexpr int64_t kDeepest = 1 << (31 - (kBits + 1) - 7);
  static constexpr int kAtOnce = kNibblesInWord;
  static constexpr int64_t kPairsInRow = (kDeepest + kAtOnce) / 2;
  static constexpr int64_t kGroupsInRow = kDeepest / traits_of(prim::Packing::Nibbles).depth;

  Sym pair_at(const Sym& row, const Strip& strip, const Sym& place) const {
    return row * kPairsInRow + floor_div(strip.first * depth() + place, 2);
  }
  Reg sum_of(const Sym& row, const Sym& group) const {
    return b_.load(sums_, row * kGroupsInRow + group);
  }

  /// Of the elements of a row, but not so small that its unit would be subnormal.
  Reg largest_power(const Slab& slab) const {
    const Local largest = b_.local(b_.constant(DType::Int32, (kBits + 1) << 23), kAtOnce);
    slab.for_each_strip([&](const Strip& strip) {
      b_.vector_loop(strip.steps * depth(), kAtOnce, [&](const Sym& place, const Lanes& lanes) {
        const Reg bits = b_.bitcast(strip.left(0, place, lanes), DType::Int32);
        largest.set(b_.apply(ScalarOp::Max, {largest.get(), bits & bits.like(0xff << 23)}));
      });
    });
    return as_float(reduce_lanes(ScalarOp::Max, largest.get()));
  }

  /// The low halves of the lanes, paired as the codes of words are.
  Reg in_pairs(Reg x) const {
    const Reg shorts = b_.bitcast(x, DType::Int16);
    const int apart = depth_of_word() / 2;
    std::vector<Reg> paired;
    for (int i = 0; i < kAtOnce; ++i) {
      if ((i & apart) != 0) continue;
      paired.insert(paired.end(), {b_.extract(shorts, 2 * i), b_.extract(shorts, 2 * (i + apart))});
    }
    return b_.bitcast(b_.assemble(paired, kAtOnce), DType::Int32);
  }

  RegisterTile new_whole_tile(const Slab& slab) const {
    return new_tile(slab, DType::Int32, add_short_products);
  }

  /// Adds the products with the unsigned codes of a step's words, after `flip` is applied to them.
  void add_codes(const RegisterTile& tile, const Slab& slab, const Strip& strip, const Sym& step,
                 int flip) const {
    const int bits = traits().bits;
    for_each_word(strip, step, slab.vectors, [&](const Sym& first, const std::vector<Reg>& words) {
      for (int part = 0; part < depth_of_word() / 2; ++part) {
        tile.add_product(
            part,
            [&](int row, const Sym&) {
              return b_.load(pairs_, pair_at(slab.first_row + row, strip, first) + part);
            },
            [&](int v, const Sym&) {
              const Reg halves = b_.bitcast(words[v], DType::UInt16);
              const Reg codes = (halves ^ halves.like(flip)) >> (bits * part);
              return b_.bitcast(codes & codes.like((1 << bits) - 1), DType::Int32);
            });
      }
    });
  }

  /// Each code is raised by 128, since unsigned bytes take fewer shifts. The sums may wrap around
  /// until that is taken off again.
  void add_bytes(const RegisterTile& tile, const Slab& slab) const {
    const RegisterTile raised = new_whole_tile(slab);
    slab.for_each_strip([&](const Strip& strip) {
      for_each_step(strip, [&](const Sym& step) { add_codes(raised, slab, strip, step, 0x8080); });
    });
    tile.for_each([&](int row, int v, const Local& sum) {
      const Reg excess = b_.convert(sum_of(slab.first_row + row, 0), DType::Int32) << 7;
      sum.set(b_.convert(raised.sum(row, v).get() - excess, DType::Float32));
    });
  }

  void add_nibbles(const RegisterTile& tile, const Slab& slab) const {
    slab.for_each_strip([&](const Strip& strip) {
      for_each_step(strip, [&](const Sym& group) {
        const RegisterTile with_codes = new_whole_tile(slab);
        add_codes(with_codes, slab, strip, group, 0);
        add_group(tile, strip, group, with_codes,
                  [&](int row) { return sum_of(slab.first_row + row, strip.first + group); });
      });
    });
  }

  // For each row: its whole numbers, their sums over each group or over all, and what 1 stands for.
  Memory pairs_;
  Memory sums_;
  Memory units_;
};

}  // namespace

std::unique_ptr<MatMulSteps> expand_in_registers(KernelBuilder& builder, const Anchor& anchor) {
  return std::make_unique<InRegisters>(builder, anchor);
}

std::unique_ptr<MatMulSteps> expand_in_scratch(KernelBuilder& builder, const Anchor& anchor) {
  return std::make_unique<InScratch>(builder, anchor);
}

std::unique_ptr<MatMulSteps> in_fixed_point(KernelBuilder& builder, const Anchor& anchor) {
  return std::make_unique<InFixedPoint>(builder, anchor);
}

}  // namespace wootz
