// Attention for one query, as in decoding, where the time goes into fetching the keys and values.
// Vectors run along their rows, so none is copied, and each of the two is prefetched while the
// other is used. The keys go by in blocks with a running softmax, as in attention.cpp.
#include "schedule/cpu/attention/lone_query_attention.h"

#include <limits>

#include "kernel/cache_line.h"
#include "kernel/vector_math.h"
#include "schedule/attention_scores.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// A multiple of every vector's width.
constexpr int64_t kKeyBlock = 32;

class LoneQueryAttention {
 public:
  LoneQueryAttention(const Nest& nest, const CpuTarget& target)
      : nest_(nest),
        attributes_(std::get<prim::Attention>(nest.anchor->primitive)),
        query_(nest.anchor->operands[0]),
        key_(nest.anchor->operands[1]),
        value_(nest.anchor->operands[2]),
        dtype_(query_.dtype),
        keys_(key_.shape.end()[-2]),
        b_(target),
        lanes_(Lanes::all(b_.lanes_for(dtype_))),
        tiling_(b_, 1, value_.shape.back(), dtype_),
        result_width_(tiling_.column_tiles() * tiling_.width()),
        weights_(b_.scratch(dtype_, kKeyBlock)),
        results_(b_.scratch(dtype_, result_width_)) {}

  KernelCode run() {
    const Shape batch(query_.shape.begin(), query_.shape.end() - 2);
    const Sym cycles = 50 + floor_div(keys_ * (query_.shape.back() + result_width_ + 16), 2);
    b_.for_each_task(element_count(batch), cycles, [&](const Sym& head) {
      batch_ = b_.let_position(head, batch);
      b_.vector_loop(result_width_, lanes_.width, [&](const Sym& e, const Lanes& lanes) {
        b_.store(results_, e, constant(0), lanes);
      });
      const Local maximum = b_.local(constant(-kInfinity), 1);
      const Local total = b_.local(constant(0), 1);
      const Keys seen = keys_seen();
      b_.loop(ceil_div(seen.count, kKeyBlock), [&](const Sym& block) {
        const Keys keys{b_.let(seen.first + block * kKeyBlock, keys_),
                        b_.let(min(kKeyBlock, seen.count - block * kKeyBlock), kKeyBlock + 1)};
        score(keys);
        add_values(keys, exponentiate(maximum, total), seen.first + seen.count);
      });
      finish(total.get());
    });
    return b_.finish();
  }

 private:
  struct Keys {
    Sym first;
    Sym count;
  };

  Reg constant(double value) { return b_.constant(dtype_, value); }
  bool has_bias() const { return nest_.anchor->operands.size() > 3; }

  Reg load(const AnchorOperand& matrix, const Sym& row, const Sym& column, const Lanes& lanes) {
    return b_.load(memory_of(matrix), matrix.offset_at(extended(batch_, {row, column})), lanes);
  }
  Reg bias_at(const Sym& key, const Lanes& lanes) {
    return load(nest_.anchor->operands[3], 0, key, lanes);
  }

  void prefetch_row(const AnchorOperand& matrix, const Sym& row) {
    const int64_t line = in_cache_line(dtype_);
    b_.loop(ceil_div(matrix.shape.back(), line), [&](const Sym& i) {
      b_.prefetch(memory_of(matrix), matrix.offset_at(extended(batch_, {row, i * line})));
    });
  }

  /// Without those at either end that the bias hides, as in a cache that is not full.
  Keys keys_seen() {
    const Sym all = attributes_.causal ? min(keys_, 1) : keys_;
    if (!has_bias()) return {0, all};
    const Local first = b_.local(b_.index(all), 1);
    const Local end = b_.local(b_.index(0), 1);
    b_.loop(all, [&](const Sym& key) {
      const Reg is_hidden = equal(bias_at(key, {}), constant(-kInfinity));
      first.set(
          b_.apply(ScalarOp::Min, {first.get(), select(is_hidden, first.get(), b_.index(key))}));
      end.set(select(is_hidden, end.get(), b_.index(key + 1)));
    });
    const Sym start = b_.bind(first.get(), keys_ + 1);
    return {start, b_.let(max(b_.bind(end.get(), keys_ + 1) - start, 0), keys_ + 1)};
  }

  /// The rest of the block is as if masked.
  void score(const Keys& keys) {
    b_.vector_loop(kKeyBlock, lanes_.width, [&](const Sym& i, const Lanes& lanes) {
      b_.store(weights_, i, constant(-kInfinity), lanes);
    });
    b_.loop(keys.count, [&](const Sym& i) {
      const Sym key = b_.let(keys.first + i, keys_);
      prefetch_row(value_, key);
      const Local sum = b_.local(constant(0), lanes_.width);
      b_.vector_loop(query_.shape.back(), lanes_.width, [&](const Sym& d, const Lanes& lanes) {
        const Reg more = fma(load(query_, 0, d, lanes), load(key_, key, d, lanes), sum.get());
        sum.set(select(b_.active_mask(lanes), more, sum.get()));
      });
      const Reg score = reduce_lanes(ScalarOp::Add, sum.get()) * constant(attributes_.scale);
      b_.store(weights_, i, has_bias() ? with_bias(score, bias_at(key, {}), attributes_) : score);
    });
  }

  /// Turns the block's scores into weights. Gives the factor by which earlier weights shrink.
  Reg exponentiate(const Local& maximum, const Local& total) {
    const Reg before = maximum.get();
    const Local largest = b_.local(before, lanes_.width);
    b_.vector_loop(kKeyBlock, lanes_.width, [&](const Sym& i, const Lanes& lanes) {
      // NaN passes into the weight instead.
      largest.set(at_least(largest.get(), b_.load(weights_, i, lanes)));
    });
    const Reg after = reduce_lanes(ScalarOp::Max, largest.get());
    const Reg shift = select(equal(after, constant(-kInfinity)), constant(0), after);
    const Local sum = b_.local(constant(0), lanes_.width);
    b_.vector_loop(kKeyBlock, lanes_.width, [&](const Sym& i, const Lanes& lanes) {
      const Reg weight = attention_weight(b_.load(weights_, i, lanes) - shift);
      b_.store(weights_, i, weight, lanes);
      sum.set(sum.get() + weight);
    });
    const Reg rescale = attention_weight(before - shift);
    maximum.set(after);
    total.set(fma(total.get(), rescale, reduce_lanes(ScalarOp::Add, sum.get())));
    return rescale;
  }

  void add_values(const Keys& keys, Reg rescale, const Sym& end) {
    b_.loop(tiling_.column_tiles(), [&](const Sym& column) {
      tiling_.for_width(column, [&](const std::vector<Lanes>& vectors) {
        const RegisterTile tile(b_, dtype_, 1, static_cast<int>(vectors.size()), lanes_.width);
        b_.loop(keys.count, [&](const Sym& i) {
          const Sym ahead = keys.first + i + kKeyBlock;
          b_.branch(equal(column, 0) * less(ahead, end), [&] { prefetch_row(key_, ahead); });
          tile.add_product(
              i, [&](int, const Sym&) { return b_.load(weights_, i); },
              [&](int v, const Sym&) {
                return load(value_, keys.first + i, tiling_.columns_of(column, v), vectors[v]);
              });
        });
        tile.for_each([&](int, int v, const Local& sum) {
          const Sym e = tiling_.columns_of(column, v);
          b_.store(results_, e, fma(b_.load(results_, e, lanes_), rescale, sum.get()), lanes_);
        });
      });
    });
  }

  void finish(Reg total) {
    Reg factor = constant(1) / total;
    if (!attributes_.nan_if_masked) factor = select(equal(total, constant(0)), constant(0), factor);
    b_.vector_loop(value_.shape.back(), lanes_.width, [&](const Sym& e, const Lanes& lanes) {
      emit_epilogue(nest_, extended(batch_, {0, e}), lanes, b_.load(results_, e, lanes_) * factor);
    });
  }

  const Nest& nest_;
  const prim::Attention& attributes_;
  const AnchorOperand& query_;
  const AnchorOperand& key_;
  const AnchorOperand& value_;
  DType dtype_;
  Sym keys_;
  KernelBuilder b_;
  Lanes lanes_;
  Tiling tiling_;  // of the result
  Sym result_width_;
  Memory weights_;  // of the block in hand
  Memory results_;
  Index batch_;
};

}  // namespace

KernelCode lone_query_attention_kernel(const Nest& nest, const CpuTarget& target) {
  return LoneQueryAttention(nest, target).run();
}

}  // namespace wootz
