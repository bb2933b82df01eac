#include "schedule/cpu/matmul/byte_steps.h"

#include <algorithm>
#include <array>

#include "kernel/vector_math.h"

namespace wootz {
namespace {

Reg as_shorts(Reg words) { return words.builder->bitcast(words, DType::Int16); }
Reg as_words(Reg x) { return x.builder->bitcast(x, DType::Int32); }
Reg add_halves(Reg a, Reg b) { return as_words(as_shorts(a) + as_shorts(b)); }

class ShortSums : public MatMulSteps {
 public:
  using MatMulSteps::MatMulSteps;

  StepNeeds needs() const override { return {.spare_registers = 1, .registers_per_sum = 2}; }
  /// In a longer one, the high bytes or the low ones could sum beyond 16 bits.
  int64_t longest_slab(int64_t fitting) const override { return std::min<int64_t>(fitting, 256); }

  RegisterTile multiply(const Slab& slab) const override {
    const RegisterTile tile = new_tile(slab, DType::Int32);
    const RegisterTile high = new_tile(slab, DType::Int32);
    const Lanes bytes = Lanes::all(depth());
    slab.for_each_strip([&](const Strip& strip) {
      for_each_step(strip, [&](const Sym& step) {
        tile.for_each([&](int row, int v, const Local& sum) {
          const Reg x = b_.splat(strip.left(row, step * depth() + bytes.number(), bytes), depth());
          const Reg pairs = dot_product(kBytePairs, {b_.splat(as_words(x), lanes_.width),
                                                     b_.splat(strip.right(v, step), lanes_.width)});
          sum.set(add_halves(sum.get(), pairs));
          high.sum(row, v).set(add_halves(high.sum(row, v).get(), as_words(as_shorts(pairs) >> 8)));
        });
      });
    });
    tile.for_each([&](int row, int v, const Local& sum) {
      const Reg highs = high.sum(row, v).get();
      const Reg lows = as_words(as_shorts(sum.get()) - (as_shorts(highs) << 8));  // unsigned
      sum.set(add_short_products(highs, b_.splat(lows.like(0x0100'0100), lanes_.width),
                                 (lows & lows.like(0xffff)) + ((lows >> 16) & lows.like(0xffff))));
    });
    return tile;
  }
};

/// Each side is staged as the even and the odd bytes of its words, in 16 bits, and the sum of their
/// products.
class CrossedSums : public MatMulSteps {
 public:
  using MatMulSteps::MatMulSteps;

  StepNeeds needs() const override { return {.registers_per_operand = 2, .spare_registers = 2}; }
  int64_t longest_slab(int64_t fitting) const override { return fitting / 2; }
  int64_t left_step_bytes() const override { return 2 * sizeof(int32_t); }
  bool stages_left() const override { return true; }
  bool stages_right() const override { return true; }

  void reserve(int64_t rows, int64_t steps, int vectors) override {
    padded_steps_ = (ceil_div(steps, lanes_.width).offset() + 1) * lanes_.width;
    left_ = b_.scratch(DType::Int32, rows * 2 * padded_steps_);
    right_ = b_.scratch(DType::Int32, steps * 2 * vectors * lanes_.width);
    left_products_ = b_.scratch(DType::Int32, rows);
    right_products_ = b_.scratch(DType::Int32, vectors * lanes_.width);
  }

  void stage_left(const Slab& slab) const override {
    const Local products = b_.local(b_.constant(DType::Int32, 0), lanes_.width);
    slab.for_each_strip([&](const Strip& strip) {
      b_.vector_loop(strip.steps, lanes_.width, [&](const Sym& step, const Lanes& lanes) {
        const Lanes bytes{lanes.width * depth(), lanes.active * depth()};
        const Sym place = (step - lanes.number()) * depth() + bytes.number();
        stage(as_words(load_or_zero(strip, place, bytes)), false, left_, products,
              [&](int odd) { return left_at(slab.first_row, strip.first + step, odd); });
      });
    });
    b_.store(left_products_, slab.first_row, reduce_lanes(ScalarOp::Add, products.get()));
  }

  void stage_right(const Slab& slab) const override {
    const RegisterTile products(b_, DType::Int32, 1, slab.vectors, lanes_.width);
    slab.for_each_strip([&](const Strip& strip) {
      b_.loop(strip.steps, [&](const Sym& step) {
        products.for_each([&](int, int v, const Local& sum) {
          stage(b_.splat(strip.right(v, step), lanes_.width), true, right_, sum,
                [&](int odd) { return right_at(slab, strip.first + step, v, odd); });
        });
      });
    });
    products.for_each([&](int, int v, const Local& sum) {
      b_.store(right_products_, v * lanes_.width + lanes_.number(), sum.get(), lanes_);
    });
  }

  RegisterTile multiply(const Slab& slab) const override {
    const RegisterTile tile = new_tile(slab, DType::Int32);
    slab.for_each_strip([&](const Strip& strip) {
      for_each_step(strip, [&](const Sym& step) {
        tile.for_each([&](int row, int v, const Local& sum) {
          const auto crossed = [&](int odd) {
            const Reg x = b_.load(left_, left_at(slab.first_row + row, strip.first + step, odd));
            return add_halves(
                b_.splat(x, lanes_.width),
                b_.load(right_, right_at(slab, strip.first + step, v, 1 - odd), lanes_));
          };
          const std::array factors{crossed(0), crossed(1)};
          sum.set(add_short_products(factors[0], factors[1], sum.get()));
        });
      });
    });
    tile.for_each([&](int row, int v, const Local& sum) {
      sum.set(sum.get() - b_.load(left_products_, slab.first_row + row) -
              b_.load(right_products_, v * lanes_.width + lanes_.number(), lanes_));
    });
    return tile;
  }

 private:
  Sym left_at(const Sym& row, const Sym& step, int odd) const {
    return (row * 2 + odd) * padded_steps_ + step;
  }
  Sym right_at(const Slab& slab, const Sym& step, int vector, int odd) const {
    return ((step * slab.vectors + vector) * 2 + odd) * lanes_.width + lanes_.number();
  }

  void stage(Reg words, bool is_signed, const Memory& memory, const Local& products,
             const std::function<Sym(int odd)>& slot) const {
    const std::array halves{alternate_bytes(words, 0, is_signed),
                            alternate_bytes(words, 1, is_signed)};
    for (const int odd : {0, 1}) b_.store(memory, slot(odd), halves[odd], lanes_);
    products.set(add_short_products(halves[0], halves[1], products.get()));
  }

  int64_t padded_steps_ = 0;  // with room for a whole vector after the last
  Memory left_;
  Memory right_;
  Memory left_products_;
  Memory right_products_;
};

}  // namespace

std::unique_ptr<MatMulSteps> with_short_sums(KernelBuilder& builder, const Anchor& anchor) {
  return std::make_unique<ShortSums>(builder, anchor);
}

std::unique_ptr<MatMulSteps> with_crossed_sums(KernelBuilder& builder, const Anchor& anchor) {
  return std::make_unique<CrossedSums>(builder, anchor);
}

}  // namespace wootz
