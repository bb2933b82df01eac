// Attention that never stores the matrix of scores: the keys go by in blocks, and each query keeps
// a running maximum, a running sum and a result that is rescaled when the maximum grows.
//
// Scores are computed transposed, with queries along the lanes. So the softmax needs no work
// across lanes, and K is read as scalars, wherever it lies. A task is one group of queries; a run
// of them shares each block of keys and values while it is in cache.
//
// Operands of bfloat16 are multiplied by dot products: scores take pairs along the depth, and
// results take pairs of keys, whose weights are rounded to bfloat16 too.
#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/dropout.h"
#include "kernel/vector_math.h"
#include "schedule/attention_scores.h"
#include "schedule/cpu/attention/lone_query_attention.h"
#include "schedule/cpu/templates.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kKeyBlock = 96;
/// One exp is a long chain of dependent instructions, so several run side by side.
constexpr int kKeysAtOnce = 2;

/// Keys that are only a few more than a block are taken all at once.
int64_t block_of(const Sym& keys, int64_t block) {
  return keys.bounds().max <= 3 * block / 2 ? std::max<int64_t>(keys.bounds().max, 1) : block;
}

class Attention {
 public:
  Attention(const Nest& nest, const CpuTarget& target, const Tuning& tuning)
      : nest_(nest),
        attributes_(attention_of(*nest.anchor)),
        query_(nest.anchor->operands[0]),
        key_(nest.anchor->operands[1]),
        value_(nest.anchor->operands[2]),
        in_word_(query_.dtype == DType::BFloat16 ? 2 : 1),
        dtype_(has_pairs() ? DType::Float32 : query_.dtype),
        factor_dtype_(has_pairs() ? DType::Int32 : dtype_),
        depth_(floor_div(query_.shape.back(), in_word_)),
        queries_(query_.shape.end()[-2]),
        keys_(key_.shape.end()[-2]),
        b_(target),
        lanes_(Lanes::all(b_.lanes_for(dtype_))),
        vectors_(queries_.bounds().max <= lanes_.width ? 1 : 2),
        group_(vectors_ * lanes_.width),
        tiling_(b_, std::min<int64_t>(group_, queries_.bounds().max), value_.shape.back(), dtype_),
        result_width_(tiling_.column_tiles() * tiling_.width()),
        key_block_(block_of(keys_, tuning.scale(Knob::Depth, kKeyBlock))),
        longest_run_(tuning.scale(Knob::Block, groups_in_cache())) {}

  KernelCode run() {
    transposed_ = b_.scratch(factor_dtype_, longest_run_ * group_ * padded_depth());
    results_ = b_.scratch(dtype_, longest_run_ * group_ * result_width_);
    maxima_ = b_.scratch(dtype_, longest_run_ * group_);
    totals_ = b_.scratch(dtype_, longest_run_ * group_);
    rescale_ = b_.scratch(dtype_, group_);
    weights_ = b_.scratch(dtype_, (key_block_ + key_tile()) * group_);
    values_ = b_.scratch(factor_dtype_, key_block_ * result_width_);
    factors_ = has_pairs() ? b_.scratch(factor_dtype_, key_block_ * group_) : weights_;

    const Shape batch(query_.shape.begin(), query_.shape.end() - 2);
    const Sym cycles = 50 + floor_div(keys_ * (depth_ + result_width_ + 16) * vectors_, 2);
    b_.for_each_run(element_count(batch), ceil_div(queries_, group_), cycles,
                    [&](const Sym& head, const Sym& first, const Sym& count) {
                      batch_ = b_.let_position(head, batch);
                      b_.in_even_runs(count, longest_run_, [&](const Sym& done, const Sym& groups) {
                        run_groups(b_.let(first + done, ceil_div(queries_, group_)), groups);
                      });
                    });
    return b_.finish();
  }

 private:
  struct Group {
    Sym slot;  // where its first query's state lies in scratch
    Sym first_query;
  };

  void run_groups(const Sym& first_group, const Sym& groups) {
    const auto for_each_group = [&](const std::function<void(const Group&)>& body) {
      b_.loop(groups, [&](const Sym& g) { body({g * group_, (first_group + g) * group_}); });
    };
    for_each_group([&](const Group& group) { start(group); });
    const Sym seen = keys_seen((first_group + groups) * group_);
    b_.loop(ceil_div(seen, key_block_), [&](const Sym& block) {
      const Sym first_key = block * key_block_;
      copy_values(first_key, b_.let(min(key_block_, seen - first_key), key_block_ + 1));
      for_each_group([&](const Group& group) {
        const Sym count = min(key_block_, keys_seen(group.first_query + group_) - first_key);
        const Sym visible = without_masked_end(group, first_key, count);
        b_.branch(less(0, visible), [&] { attend(group, first_key, visible); });
      });
    });
    for_each_group([&](const Group& group) { finish(group); });
  }

  /// How many groups' queries and results fill half of the second-level cache.
  int64_t groups_in_cache() const {
    const int64_t bytes = group_ * (padded_depth() + result_width_).hint() * size_in_bytes(dtype_);
    return std::clamp<int64_t>(b_.target().cpu().l2_bytes / 2 / std::max<int64_t>(bytes, 1), 8, 32);
  }

  /// How many keys the queries below `end` see.
  Sym keys_seen(const Sym& end) const { return attributes_.causal ? min(keys_, end) : keys_; }
  Sym lanes_at(const Sym& vector) const { return vector * lanes_.width + lanes_.number(); }
  Sym padded_depth() const { return ceil_div(depth_, lanes_.width) * lanes_.width; }
  Sym query_slot(const Group& group, const Sym& d, const Sym& vector) const {
    return group.slot * padded_depth() + d * group_ + lanes_at(vector);
  }
  Reg constant(double value) { return b_.constant(dtype_, value); }

  bool has_pairs() const { return in_word_ == 2; }
  RegisterTile new_tile(int rows, int vectors) {
    RegisterTile::MultiplyAdd multiply_add;
    if (has_pairs()) multiply_add = std::bind_front(add_dot_product, prim::Packing::BFloat16s);
    return {b_, dtype_, rows, vectors, lanes_.width, multiply_add};
  }

  /// Factors of a row of the queries or keys, from step `first` along the depth.
  Reg load_factors(const AnchorOperand& matrix, const Sym& row, const Sym& first,
                   const Lanes& lanes = {}) {
    const Lanes parts{lanes.width * in_word_, lanes.active * in_word_};
    const Index at = extended(batch_, {row, first * in_word_ + parts.number()});
    const Reg x = b_.load(memory_of(matrix), matrix.offset_at(at), parts);
    return b_.bitcast(b_.splat(x, parts.width), factor_dtype_);
  }

  /// Scaling the queries is less work than scaling the scores, but exact only by a power of two.
  bool scales_queries() const {
    int exponent = 0;
    return !has_pairs() && std::frexp(attributes_.scale, &exponent) == 0.5;
  }

  /// Otherwise the distances from the maximum are scaled, if they can be. They are small where it
  /// matters, and so round far less than the scores would.
  bool scales_distances() const {
    return !scales_queries() && !has_bias() && !has_function() &&
           static_cast<float>(attributes_.scale) > 0;
  }

  Reg weight_of(Reg distance) {
    return attention_weight(scales_distances() ? distance * constant(attributes_.scale) : distance);
  }

  /// The keys in a tile of scores. The last tile repeats a key, so a divisor wastes least.
  int key_tile() const {
    const int most = std::min((b_.target().cpu().vector_registers() - 4) / vectors_, 8);
    for (int tile = most; tile * vectors_ >= 8; --tile) {
      if (key_block_ % tile == 0) return tile;
    }
    return most;
  }

  /// The lanes of a vector that hold real queries.
  Lanes real_queries(const Group& group, int vector) const {
    if (divide_exactly(queries_, group_)) return lanes_;
    return {lanes_.width,
            max(min(queries_ - group.first_query - vector * lanes_.width, lanes_.width), 0)};
  }

  void start(const Group& group) {
    const int side = lanes_.width;
    b_.loop(vectors_, [&](const Sym& v) {
      std::vector<Sym> queries(side);
      for (int i = 0; i < side; ++i) {
        // Lanes past the end repeat the last query, and are not stored.
        queries[i] = group.first_query + v * side + i;
        if (!divide_exactly(queries_, group_))
          queries[i] = b_.let(min(queries[i], queries_ - 1), queries_);
      }
      b_.vector_loop(depth_, side, [&](const Sym& d, const Lanes& lanes) {
        std::vector<Reg> square(side);
        for (int i = 0; i < side; ++i) {
          square[i] = load_factors(query_, queries[i], d - lanes.number(), lanes);
          if (scales_queries()) square[i] = square[i] * constant(attributes_.scale);
        }
        square = b_.transpose(square);
        for (int i = 0; i < side; ++i) {
          b_.store(transposed_, query_slot(group, d - lanes.number() + i, v), square[i], lanes_);
        }
      });
    });
    b_.vector_loop(group_ * result_width_, side, [&](const Sym& i, const Lanes& lanes) {
      b_.store(results_, group.slot * result_width_ + i, constant(0), lanes);
    });
    for (int v = 0; v < vectors_; ++v) {
      b_.store(maxima_, group.slot + lanes_at(v), constant(-kInfinity), lanes_);
      b_.store(totals_, group.slot + lanes_at(v), constant(0), lanes_);
    }
  }

  Sym value_slot(const Sym& column_tile, const Sym& key, int vector) const {
    return (column_tile * key_block_ + key) * tiling_.width() + tiling_.columns_of(0, vector);
  }

  Reg bits_of(Reg half) { return b_.convert(b_.bitcast(half, DType::UInt16), DType::Int32); }

  /// Rows of V are often a power of two apart, and would evict each other from the cache.
  void copy_values(const Sym& first_key, const Sym& count) {
    b_.loop(ceil_div(count, in_word_), [&](const Sym& step) {
      b_.loop(tiling_.column_tiles(), [&](const Sym& column) {
        tiling_.for_width(column, [&](const std::vector<Lanes>& vectors) {
          for (int v = 0; v < static_cast<int>(vectors.size()); ++v) {
            const auto load = [&](const Sym& key, const Sym& guard) {
              const Index at = extended(batch_, {first_key + key, tiling_.columns_of(column, v)});
              return b_.load(memory_of(value_), value_.offset_at(at), vectors[v], guard);
            };
            Reg factor = load(step * in_word_, 1);
            if (has_pairs()) {
              const Reg second = load(2 * step + 1, less(2 * step + 1, count));
              factor = bits_of(factor) | (bits_of(second) << 16);
            }
            b_.store(values_, value_slot(column, step, v), factor, lanes_);
          }
        });
      });
    });
  }

  void attend(const Group& group, const Sym& first_key, const Sym& count) {
    score(group, first_key, count);
    exponentiate(group, first_key, count);
    if (has_pairs()) pair_weights(count);
    b_.loop(tiling_.column_tiles(), [&](const Sym& column) {
      b_.loop(tiling_.row_tiles(), [&](const Sym& row_tile) {
        const Sym first_row = b_.let(tiling_.first_row(row_tile), group_);
        b_.branch(less(group.first_query + first_row, queries_),
                  [&] { add_values(group, row_tile, first_row, column, count); });
      });
    });
  }

  void score(const Group& group, const Sym& first_key, const Sym& count) {
    const int height = key_tile();
    b_.loop(ceil_div(count, height), [&](const Sym& t) {
      std::vector<Sym> keys(height);
      for (int row = 0; row < height; ++row) {
        keys[row] = first_key + t * height + row;
        if (!divide_exactly(keys_, height)) keys[row] = b_.let(min(keys[row], keys_ - 1), keys_);
      }
      const RegisterTile tile = new_tile(height, vectors_);
      tile.accumulate(
          depth_, [&](int row, const Sym& d) { return load_factors(key_, keys[row], d); },
          [&](int v, const Sym& d) {
            return b_.load(transposed_, query_slot(group, d, v), lanes_);
          });
      tile.for_each([&](int row, int v, const Local& sum) {
        const Reg score = scales_queries() || scales_distances()
                              ? sum.get()
                              : sum.get() * constant(attributes_.scale);
        b_.store(weights_, (t * height + row) * group_ + lanes_at(v), score, lanes_);
      });
    });
  }

  bool has_bias() const { return bias_of(*nest_.anchor) != nullptr; }
  bool has_function() const { return nest_.anchor->score_function != nullptr; }

  Reg bias_at(const Group& group, int vector, const Sym& key) {
    const AnchorOperand& bias = nest_.anchor->operands[3];
    const Index position = extended(batch_, {group.first_query + lanes_at(vector), key});
    return b_.load(memory_of(bias), bias.offset_at(position), real_queries(group, vector));
  }

  /// How many of `count` keys are left without those at the end that the bias hides from the whole
  /// group, as a causal mask or padding does.
  Sym without_masked_end(const Group& group, const Sym& first_key, const Sym& count) {
    if (has_function()) return without_masked_blocks(group, first_key, count);
    if (!has_bias()) return b_.let(max(count, 0), key_block_ + 1);
    const Local visible = b_.local(b_.index(0), 1);
    b_.loop(count, [&](const Sym& back) {
      b_.branch(equal(visible.get(), b_.index(0)), [&] {
        Reg seen = b_.constant(DType::Bool, false);
        for (int v = 0; v < vectors_; ++v) {
          seen =
              seen | !equal(bias_at(group, v, first_key + count - 1 - back), constant(-kInfinity));
        }
        visible.set(select(b_.any_lane(seen), b_.index(count - back), b_.index(0)));
      });
    });
    return b_.bind(visible.get(), key_block_ + 1);
  }

  Sym without_masked_blocks(const Group& group, const Sym& first_key, const Sym& count) {
    constexpr int kBlock = prim::FlexAttention::kBlock;
    WOOTZ_ASSERT(kBlock % group_ == 0);
    const AnchorOperand& blocks = nest_.anchor->operands[3];
    const Local visible = b_.local(b_.index(0), 1);
    const Sym first = floor_div(first_key, kBlock);
    b_.loop(ceil_div(first_key + count, kBlock) - first, [&](const Sym& i) {
      const Index at = extended(batch_, {floor_div(group.first_query, kBlock), first + i});
      const Reg end = b_.index(min((first + i + 1) * kBlock - first_key, count));
      visible.set(select(b_.load(memory_of(blocks), blocks.offset_at(at)), end, visible.get()));
    });
    return b_.bind(visible.get(), key_block_ + 1);
  }

  Reg biased(Reg score, const Group& group, int vector, const Sym& key) {
    score = with_score_function(score, *nest_.anchor, batch_, group.first_query + lanes_at(vector),
                                key);
    if (has_bias()) score = with_bias(score, bias_at(group, vector, key), attributes_);
    if (!attributes_.causal) return score;
    const Sym hidden = min(max(key - group.first_query - vector * lanes_.width, 0), lanes_.width);
    return select(b_.active_mask({lanes_.width, hidden}), constant(-kInfinity), score);
  }

  /// Turns the block's scores into weights, and updates the running maxima and sums.
  void exponentiate(const Group& group, const Sym& first_key, const Sym& count) {
    std::vector<Reg> before;
    std::vector<Local> maxima;
    std::vector<Local> sums;
    for (int v = 0; v < vectors_; ++v) {
      before.push_back(b_.load(maxima_, group.slot + lanes_at(v), lanes_));
      maxima.push_back(b_.local(before[v], lanes_.width));
    }
    for (int i = 0; i < kKeysAtOnce * vectors_; ++i)
      sums.push_back(b_.local(constant(0), lanes_.width));
    const auto slot_of = [&](const Sym& key, int v) { return key * group_ + lanes_at(v); };
    b_.loop(count, [&](const Sym& key) {
      for (int v = 0; v < vectors_; ++v) {
        const Reg plain = b_.load(weights_, slot_of(key, v), lanes_);
        const Reg score = biased(plain, group, v, first_key + key);
        if (score.id != plain.id) b_.store(weights_, slot_of(key, v), score, lanes_);
        maxima[v].set(at_least(maxima[v].get(), score));  // NaN passes into the weight instead
      }
    });
    std::vector<Reg> shifts;
    for (int v = 0; v < vectors_; ++v) {
      const Reg maximum = maxima[v].get();
      b_.store(maxima_, group.slot + lanes_at(v), maximum, lanes_);
      shifts.push_back(select(equal(maximum, constant(-kInfinity)), constant(0), maximum));
    }
    const Anchor& anchor = *nest_.anchor;
    std::vector<Reg> tickets;
    for (int v = 0; v < vectors_ && dropout_of(anchor) != 0; ++v) {
      tickets.push_back(load_tickets(b_, anchor, Ticket::OfQuery, batch_,
                                     group.first_query + lanes_at(v), real_queries(group, v)));
    }
    const auto weigh = [&](const Sym& first, int keys) {
      b_.interleave(keys * vectors_, [&](int i) {
        const Sym slot = slot_of(first + i / vectors_, i % vectors_);
        Reg weight = weight_of(b_.load(weights_, slot, lanes_) - shifts[i % vectors_]);
        sums[i].set(sums[i].get() + weight);
        if (!tickets.empty()) {
          const Reg of_key =
              load_tickets(b_, anchor, Ticket::OfKey, batch_, first_key + first + i / vectors_);
          weight = unless_dropped(weight, tickets[i % vectors_], of_key, dropout_of(anchor));
        }
        b_.store(weights_, slot, weight, lanes_);
      });
    };
    const Sym rounds = floor_div(count, kKeysAtOnce);
    b_.loop(rounds, [&](const Sym& round) { weigh(round * kKeysAtOnce, kKeysAtOnce); });
    b_.loop(mod(count, kKeysAtOnce), [&](const Sym& i) { weigh(rounds * kKeysAtOnce + i, 1); });
    for (int i = vectors_; i < kKeysAtOnce * vectors_; ++i) {
      sums[i % vectors_].set(sums[i % vectors_].get() + sums[i].get());
    }
    for (int v = 0; v < vectors_; ++v) {
      const Reg rescale = weight_of(before[v] - shifts[v]);
      const Sym slot = group.slot + lanes_at(v);
      b_.store(rescale_, lanes_at(v), rescale, lanes_);
      b_.store(totals_, slot, fma(b_.load(totals_, slot, lanes_), rescale, sums[v].get()), lanes_);
    }
  }

  /// Halves round up. That may turn a NaN into a number, but then the total is NaN.
  void pair_weights(const Sym& count) {
    for (int v = 0; v < vectors_; ++v)
      b_.store(weights_, count * group_ + lanes_at(v), constant(0), lanes_);
    b_.loop(ceil_div(count, 2), [&](const Sym& pair) {
      for (int v = 0; v < vectors_; ++v) {
        const auto raised = [&](const Sym& key) {
          const Reg weight = b_.load(weights_, key * group_ + lanes_at(v), lanes_);
          return b_.bitcast(weight, DType::UInt32) + b_.constant(DType::UInt32, 0x8000);
        };
        const Reg first = raised(2 * pair) >> 16;
        const Reg both = first | (raised(2 * pair + 1) & first.like(0xffff'0000));
        b_.store(factors_, pair * group_ + lanes_at(v), b_.bitcast(both, factor_dtype_), lanes_);
      }
    });
  }

  void add_values(const Group& group, const Sym& row_tile, const Sym& first_row, const Sym& column,
                  const Sym& count) {
    tiling_.for_width(column, [&](const std::vector<Lanes>& vectors) {
      tiling_.for_height(row_tile, [&](int height) {
        const RegisterTile tile = new_tile(height, static_cast<int>(vectors.size()));
        tile.accumulate(
            ceil_div(count, in_word_),
            [&](int row, const Sym& key) {
              return b_.load(factors_, key * group_ + first_row + row);
            },
            [&](int v, const Sym& key) {
              return b_.load(values_, value_slot(column, key, v), lanes_);
            });
        tile.for_each([&](int row, int v, const Local& sum) {
          const Sym slot =
              (group.slot + first_row + row) * result_width_ + tiling_.columns_of(column, v);
          const Reg rescale = b_.load(rescale_, first_row + row);
          b_.store(results_, slot, fma(b_.load(results_, slot, lanes_), rescale, sum.get()),
                   lanes_);
        });
      });
    });
  }

  void store_log_sums(const Group& group, const AnchorOperand& log_sums) {
    for (int v = 0; v < vectors_; ++v) {
      const Reg total = b_.load(totals_, group.slot + lanes_at(v), lanes_);
      Reg largest = b_.load(maxima_, group.slot + lanes_at(v), lanes_);
      if (scales_distances()) largest = largest * constant(attributes_.scale);
      const Reg log_sum =
          select(equal(total, constant(0)), constant(0), largest + compute(ScalarOp::Log, {total}));
      const Index at = extended(batch_, {group.first_query + lanes_at(v), 0});
      b_.store(memory_of(log_sums), log_sums.offset_at(at), log_sum, real_queries(group, v));
    }
  }

  void finish(const Group& group) {
    for (const auto& [index, log_sums] : nest_.anchor->side_results)
      store_log_sums(group, log_sums);
    b_.loop(min(group_, queries_ - group.first_query), [&](const Sym& i) {
      const Sym query = b_.let(group.first_query + i, queries_);
      const Reg total = b_.load(totals_, group.slot + i);
      Reg factor = constant(dropout_gain(dropout_of(*nest_.anchor))) / total;
      if (!attributes_.nan_if_masked)
        factor = select(equal(total, constant(0)), constant(0), factor);
      b_.vector_loop(value_.shape.back(), lanes_.width, [&](const Sym& e, const Lanes& lanes) {
        const Reg sum = b_.load(results_, (group.slot + i) * result_width_ + e, lanes_);
        emit_epilogue(nest_, extended(batch_, {query, e}), lanes, sum * factor);
      });
    });
  }

  const Nest& nest_;
  const prim::Attention& attributes_;
  const AnchorOperand& query_;
  const AnchorOperand& key_;
  const AnchorOperand& value_;
  int in_word_;  // how many elements of an operand make one factor
  DType dtype_;
  DType factor_dtype_;
  Sym depth_;  // in factors
  Sym queries_;
  Sym keys_;
  KernelBuilder b_;
  Lanes lanes_;
  int vectors_;  // in a group of queries
  int group_;
  Tiling tiling_;  // of a group's results
  Sym result_width_;
  int64_t key_block_;
  int64_t longest_run_;
  Index batch_;

  // In scratch, for each query of a run:
  Memory transposed_;  // the queries, as [group][depth][query]
  Memory results_;
  Memory maxima_;
  Memory totals_;
  // And for the block in hand:
  Memory rescale_;
  Memory weights_;  // [key][query]
  Memory factors_;  // the same, or their pairs
  Memory values_;   // [column tile][key][column]
};

}  // namespace

KernelCode attention_kernel(const Nest& nest, const CpuTarget& target, const Tuning& tuning) {
  const AnchorOperand& key = nest.anchor->operands[1];
  if (nest.anchor->operands[0].shape.end()[-2] == 1 && !is_half(key.dtype) &&
      std::holds_alternative<prim::Attention>(nest.anchor->primitive) &&
      stride_of(key.offset, static_cast<int>(key.shape.size()) - 1) == Sym(1)) {
    return lone_query_attention_kernel(nest, target);
  }
  return Attention(nest, target, tuning).run();
}

}  // namespace wootz
