// Attention's gradients, without the matrix of scores. A task is one head. Its keys go by in
// blocks, and for each, the queries that see it. The weights of such a pair of blocks are made
// again from the log-sums, with keys along the lanes. The gradients of the keys and values wait in
// scratch for their block's end, and those of the queries add up where they lie.
//
// Operands of bfloat16 are multiplied by dot products, and so the weights and the gradients of the
// scores are rounded to bfloat16 too.
#include <algorithm>
#include <limits>

#include "graph/dropout.h"
#include "kernel/cache_line.h"
#include "kernel/vector_math.h"
#include "schedule/attention_scores.h"
#include "schedule/cpu/attention/scratch_products.h"
#include "schedule/cpu/templates.h"
#include "schedule/expr_emitter.h"

namespace wootz {
namespace {

using Backward = prim::AttentionBackward;

/// Under a causal mask, half a block of keys is computed in vain for each query.
constexpr int64_t kKeyBlock = 64;
constexpr int64_t kQueryBlock = 96;

class AttentionBackward {
 public:
  AttentionBackward(const Nest& nest, const CpuTarget& target)
      : nest_(nest),
        anchor_(*nest.anchor),
        form_(std::get<Backward>(anchor_.primitive).form),
        query_(anchor_.operands[0]),
        queries_(query_.shape.end()[-2]),
        keys_(anchor_.operands[1].shape.end()[-2]),
        depth_(query_.shape.back()),
        width_(anchor_.operands[2].shape.back()),
        b_(target),
        products_(b_, query_.dtype),
        lanes_(products_.lanes()),
        key_block_(products_.whole_vectors(std::clamp<int64_t>(keys_.bounds().max, 1, kKeyBlock))
                       .offset()),
        query_block_(std::clamp<int64_t>(queries_.bounds().max, 1, kQueryBlock)),
        of_keys_(products_.new_matrix(key_block_, depth_)),
        of_values_(products_.new_matrix(key_block_, width_)) {}

  KernelCode run() {
    const Shape batch(query_.shape.begin(), query_.shape.end() - 2);
    const Sym cycles =
        200 + floor_div(queries_ * keys_ * (3 * depth_ + 2 * width_), int64_t{2} * lanes_.width);
    b_.for_each_task(element_count(batch), cycles, [&](const Sym& head) {
      batch_ = b_.let_position(head, batch);
      if (const AnchorOperand* of_queries = side(Backward::OfQueries)) {
        for_each_vector(0, queries_, depth_, [&](const Index& at, const Sym&, const Lanes& lanes) {
          b_.store(memory_of(*of_queries), of_queries->offset_at(at), constant(0), lanes);
        });
      }
      b_.loop(ceil_div(keys_, key_block_), [&](const Sym& block) {
        run_keys({block * key_block_,
                  b_.let(min(key_block_, keys_ - block * key_block_), key_block_ + 1)});
      });
    });
    return b_.finish();
  }

 private:
  /// Some queries or keys in a row.
  struct Block {
    Sym first;
    Sym count;
  };

  Reg constant(double value) { return b_.constant(products_.dtype(), value); }
  const AnchorOperand& own(Backward::Operand which) const {
    return anchor_.operands[form_.operand_count() + which];
  }
  /// Null if that gradient is not wanted.
  const AnchorOperand* side(Backward::Side which) const {
    const auto found = anchor_.side_results.find(which);
    return found != anchor_.side_results.end() ? &found->second : nullptr;
  }

  /// Visits some rows of this head's matrix: each vector's position, and its row among those.
  void for_each_vector(const Sym& first, const Sym& rows, const Sym& columns,
                       const std::function<void(const Index&, const Sym&, const Lanes&)>& visit) {
    b_.loop(rows, [&](const Sym& row) {
      b_.vector_loop(columns, lanes_.width, [&](const Sym& column, const Lanes& lanes) {
        visit(extended(batch_, {first + row, column}), row, lanes);
      });
    });
  }

  /// Rows that are a power of two apart would evict each other from the cache.
  ScratchMatrix copy_of(const AnchorOperand& matrix, const Block& block, int64_t most_rows) {
    const ScratchMatrix copy = products_.new_matrix(most_rows, matrix.shape.back());
    for_each_vector(block.first, block.count, matrix.shape.back(),
                    [&](const Index& at, const Sym& row, const Lanes& lanes) {
                      products_.store(copy, row, at.back(),
                                      b_.load(memory_of(matrix), matrix.offset_at(at), lanes));
                    });
    return copy;
  }

  void run_keys(const Block& keys) {
    const ScratchMatrix key = copy_of(anchor_.operands[1], keys, key_block_);
    const ScratchMatrix value = copy_of(anchor_.operands[2], keys, key_block_);
    const Factor key_by_depth = products_.by_rows(products_.transposed(key), depth_);
    const Factor value_by_width = products_.by_rows(products_.transposed(value), width_);
    const Factor key_by_keys = products_.by_rows(key, keys.count);
    products_.clear(of_keys_);
    products_.clear(of_values_);

    const Block seeing = queries_that_see(keys);
    b_.in_even_runs(seeing.count, query_block_, [&](const Sym& done, const Sym& count) {
      const Block queries{b_.let(seeing.first + done, queries_), count};
      const ScratchMatrix query = copy_of(query_, queries, query_block_);
      const ScratchMatrix gradient = copy_of(own(Backward::Gradient), queries, query_block_);
      const ScratchMatrix weights =
          products_.product(products_.by_columns(query, count), key_by_depth, count);
      const ScratchMatrix of_scores =
          products_.product(products_.by_columns(gradient, count), value_by_width, count);
      weigh(weights, of_scores, queries, keys);
      if (side(Backward::OfValues) != nullptr) {
        products_.add_product(of_values_, products_.by_rows(weights, count),
                              products_.by_rows(gradient, count), keys.count);
      }
      products_.add_product(of_keys_, products_.by_rows(of_scores, count),
                            products_.by_rows(query, count), keys.count);
      if (const AnchorOperand* of_queries = side(Backward::OfQueries)) {
        add_to(*of_queries, queries,
               products_.product(products_.by_columns(of_scores, count), key_by_keys, count));
      }
    });

    for_each_vector(keys.first, keys.count, depth_,
                    [&](const Index& at, const Sym& row, const Lanes& lanes) {
                      emit_epilogue(nest_, at, lanes, products_.load(of_keys_, row, at.back()));
                    });
    if (const AnchorOperand* result = side(Backward::OfValues)) {
      for_each_vector(keys.first, keys.count, width_,
                      [&](const Index& at, const Sym& row, const Lanes& lanes) {
                        b_.store(memory_of(*result), result->offset_at(at),
                                 products_.load(of_values_, row, at.back()), lanes);
                      });
    }
  }

  void add_to(const AnchorOperand& total, const Block& block, const ScratchMatrix& part) {
    for_each_vector(block.first, block.count, depth_,
                    [&](const Index& at, const Sym& row, const Lanes& lanes) {
                      const Reg so_far = b_.load(memory_of(total), total.offset_at(at), lanes);
                      b_.store(memory_of(total), total.offset_at(at),
                               so_far + products_.load(part, row, at.back()), lanes);
                    });
  }

  int vectors() const { return static_cast<int>(key_block_) / lanes_.width; }
  Sym columns_of(int vector) const { return int64_t{vector} * lanes_.width + lanes_.number(); }
  /// The lanes of a vector that lie among the first `count` keys of a block.
  Lanes among(const Sym& count, int vector) const {
    return {lanes_.width, max(min(count - int64_t{vector} * lanes_.width, lanes_.width), 0)};
  }
  /// The same for the keys that exist.
  Lanes real_keys(const Block& keys, int vector) const {
    return divide_exactly(keys_, key_block_) ? lanes_ : among(keys.count, vector);
  }

  Reg bias_at(const Sym& query, const Block& keys, int vector) {
    const AnchorOperand& bias = anchor_.operands[3];
    const Index at = extended(batch_, {query, keys.first + columns_of(vector)});
    return b_.load(memory_of(bias), bias.offset_at(at), real_keys(keys, vector));
  }

  /// Without those at either end from which all of the keys are hidden.
  Block queries_that_see(const Block& keys) {
    const Sym first = form_.attention.causal ? min(keys.first, queries_) : 0;
    if (!form_.has_bias) return {first, queries_ - first};
    const auto count_blind = [&](const Sym& most, const std::function<Sym(const Sym&)>& query) {
      const Local count = b_.local(b_.index(0), 1);
      const auto is_next_blind = [&] {
        const Sym next = query(b_.bind_clamped(count.get(), max(most, 1)));
        Reg sees = b_.constant(DType::Bool, false);
        for (int v = 0; v < vectors(); ++v) {
          const Reg is_hidden =
              equal(bias_at(next, keys, v), constant(-std::numeric_limits<double>::infinity()));
          sees = sees | (b_.active_mask(real_keys(keys, v)) & !is_hidden);
        }
        return !b_.any_lane(sees);
      };
      b_.branch(less(0, most), [&] {
        b_.loop_while(most, is_next_blind, [&] { count.set(count.get() + b_.index(1)); });
      });
      return b_.bind(count.get(), queries_ + 1);
    };
    const Sym begin =
        first + count_blind(queries_ - first, [&](const Sym& i) { return first + i; });
    const Sym after = count_blind(queries_ - begin, [&](const Sym& i) { return queries_ - 1 - i; });
    return {begin, b_.let(queries_ - after - begin, queries_ + 1)};
  }

  /// Turns products into weights, and the gradients of those into the gradients of the products.
  void weigh(const ScratchMatrix& weights, const ScratchMatrix& gradients, const Block& queries,
             const Block& keys) {
    const Reg scale = constant(form_.attention.scale);
    std::vector<Reg> key_tickets;
    for (int v = 0; v < vectors() && form_.dropout != 0; ++v) {
      key_tickets.push_back(load_tickets(b_, anchor_, Ticket::OfKey, batch_,
                                         keys.first + columns_of(v), real_keys(keys, v)));
    }
    b_.loop(queries.count, [&](const Sym& row) {
      const Sym query = queries.first + row;
      fetch_rows(query, queries.count);
      const auto of_query = [&](const AnchorOperand& column) {
        return b_.load(memory_of(column), column.offset_at(extended(batch_, {query, 0})));
      };
      const Reg log_sum = of_query(own(Backward::LogSums));
      const Reg dot = of_query(own(Backward::Dots));
      const Sym seen =
          form_.attention.causal ? min(keys.count, query + 1 - keys.first) : keys.count;
      b_.interleave(vectors(), [&](int v) {
        Reg score = products_.load(weights, row, columns_of(v)) * scale;
        if (form_.has_bias) score = with_bias(score, bias_at(query, keys, v), form_.attention);
        const Reg weight = attention_weight(score - log_sum);
        Reg gain = constant(dropout_gain(form_.dropout));
        if (form_.dropout != 0) {
          gain = unless_dropped(gain, load_tickets(b_, anchor_, Ticket::OfQuery, batch_, query),
                                key_tickets[v], form_.dropout);
        }
        const Reg of_weight = products_.load(gradients, row, columns_of(v)) * gain;
        const Reg is_seen = b_.active_mask(among(seen, v));
        products_.store(weights, row, columns_of(v), select(is_seen, weight * gain, constant(0)));
        products_.store(gradients, row, columns_of(v),
                        select(is_seen, weight * (of_weight - dot) * scale, constant(0)));
      });
    });
  }

  /// What is about to be added to for this query, and what is copied for the one `ahead` of it.
  void fetch_rows(const Sym& query, const Sym& ahead) {
    const auto fetch = [&](const AnchorOperand& matrix, const Sym& row) {
      const int64_t line = in_cache_line(matrix.dtype);
      b_.loop(ceil_div(matrix.shape.back(), line), [&](const Sym& i) {
        b_.prefetch(memory_of(matrix), matrix.offset_at(extended(batch_, {row, i * line})));
      });
    };
    fetch(query_, query + ahead);
    fetch(own(Backward::Gradient), query + ahead);
    if (const AnchorOperand* of_queries = side(Backward::OfQueries)) fetch(*of_queries, query);
  }

  const Nest& nest_;
  const Anchor& anchor_;
  const prim::TrainedAttention& form_;
  const AnchorOperand& query_;
  Sym queries_;
  Sym keys_;
  Sym depth_;
  Sym width_;  // of a value
  KernelBuilder b_;
  ScratchProducts products_;
  Lanes lanes_;
  int64_t key_block_;
  int64_t query_block_;
  Index batch_;
  // The gradients of the block of keys in hand.
  ScratchMatrix of_keys_;
  ScratchMatrix of_values_;
};

}  // namespace

KernelCode attention_backward_kernel(const Nest& nest, const CpuTarget& target) {
  return AttentionBackward(nest, target).run();
}

}  // namespace wootz
