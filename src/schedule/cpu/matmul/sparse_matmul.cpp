// Products in which one matrix is only some of its blocks (see graph/sparse.h).
//
// They use the dense product's register tiles, and a tile's sums stay in registers through a whole
// line of blocks. A task is one line, by a span of the dense factor that stays in cache while the
// lines pass it, and its tiles share the work of prefetching what comes next. Where the right
// factor lies along the depth, as a single column does, vectors run along the depth instead, and
// their lanes are summed at the end.
#include <algorithm>
#include <bit>
#include <optional>

#include "kernel/cache_line.h"
#include "kernel/vector_math.h"
#include "schedule/block_product.h"
#include "schedule/cpu/templates.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {
namespace {

/// The rows or columns of the dense factor in a span. With far fewer, fetching the blocks anew for
/// each span would take longer than multiplying them.
constexpr int64_t kSpan = 64;
/// More at once would stall the core.
constexpr int64_t kMostPrefetches = 16;
/// Rows of a block that share the vectors of a column.
constexpr int kMostDotRows = 8;

class SparseMatMul : BlockProduct {
 public:
  SparseMatMul(const Nest& nest, const CpuTarget& target)
      : BlockProduct(nest, target), tiling_(b_, rows_, columns_, dtype_) {}

  KernelCode run() {
    const int depth_axis = static_cast<int>(right_.shape.size()) - 2;
    const bool along_depth = side_ != Side::Right && stride_of(right_.offset, depth_axis) == Sym(1);
    if (!along_depth) waiting_.emplace(b_, tiling_, dtype_, 1);
    if (side_ == Side::Result) {
      for_each_line(1, [&](const Sym& /*span*/) { sample(along_depth); });
    } else if (along_depth) {
      for_each_line(1, [&](const Sym& /*span*/) { multiply_along_depth(); });
    } else {
      multiply_in_spans();
    }
    return b_.finish();
  }

 private:
  using AddBlock = std::function<void(const Block&)>;

  void for_each_line(const Sym& spans, const std::function<void(const Sym&)>& body) {
    Shape tasks(starts_.shape.begin(), starts_.shape.end() - 1);
    tasks.insert(tasks.end(), {spans, lines_});
    const Sym vectors = ceil_div(rows_ * ceil_div(columns_, tiling_.lanes()), max(spans, 1));
    const Sym cycles =
        8 + vectors * (floor_div(blocks_ * (depth_ + 2), 2 * lines_) + total_cost(nest_));
    b_.for_each_task(element_count(tasks), cycles, [&](const Sym& task) {
      const Index position = b_.let_position(task, tasks);
      turn_to({position.begin(), position.end() - 2}, position.back());
      body(position.end()[-2]);
    });
  }

  void multiply_in_spans() {
    const bool spans_rows = side_ == Side::Right;
    // The outer tiles cut the dense factor, and the inner ones a block.
    const Sym& outer = spans_rows ? tiling_.row_tiles() : tiling_.column_tiles();
    const Sym& inner = spans_rows ? tiling_.column_tiles() : tiling_.row_tiles();
    const Sym spans =
        ceil_div(outer, ceil_div(kSpan, spans_rows ? tiling_.height() : tiling_.width()));
    const Sym in_span = ceil_div(outer, max(spans, 1));
    for_each_line(spans, [&](const Sym& number) {
      const Sym tiles = min(outer - number * in_span, in_span);
      b_.loop(tiles, [&](const Sym& i) {
        const Sym tile = b_.let(number * in_span + i, outer);
        // After the span's last tile comes its first, with the blocks of the next line.
        const Sym is_last = equal(i + 1, tiles);
        const Sym next_tile = b_.let(select(is_last, tile - i, tile + 1), outer);
        const Sym skipped = b_.let(is_last * count_, blocks_ + 1);
        b_.loop(inner, [&](const Sym& j) {
          run_tile(spans_rows ? tile : j, spans_rows ? j : tile, 0, [&](const AddBlock& add) {
            b_.loop(count_, [&](const Sym& k) {
              const Block block = block_at(k);
              prefetch_next_line(block, i * inner + j, (in_span * inner).hint());
              if (!spans_rows) prefetch_right(skipped + k, next_tile, j, inner.hint());
              add(block);
            });
          });
        });
      });
    });
  }

  /// Fetches one of `shares` parts of the block that lies as far into the next line.
  void prefetch_next_line(const Block& block, const Sym& share, int64_t shares) {
    const AnchorOperand& blocks = side_ == Side::Left ? left_ : right_;
    const int64_t in_line = in_cache_line(blocks.dtype);
    const int64_t size = element_count(std::span(blocks.shape).last(2)).hint();
    const int64_t count = ceil_div(size, in_line * std::max<int64_t>(shares, 1)).offset();
    if (size < in_line || count > kMostPrefetches) return;
    const Sym start = blocks.offset_at(extended(batch_, {block.number, 0, 0})) + count_ * size;
    for (int64_t i = 0; i < count; ++i)
      b_.prefetch(memory_of(blocks), start + (share * count + i) * in_line);
  }

  /// Fetches one of `shares` parts of what block `number` from the line's start will meet in
  /// `column_tile`. A dense left factor is read so much more slowly that it needs no such help.
  void prefetch_right(const Sym& number, const Sym& column_tile, const Sym& share, int64_t shares) {
    const int64_t in_line = in_cache_line(right_.dtype);
    const int64_t steps = ceil_div(depth_.hint(), shares).offset();
    if (depth_.hint() < in_line || steps * tiling_.width() > kMostPrefetches * in_line) return;
    const Block block = block_at(min(number, blocks_ - 1 - first_));
    for (int64_t i = 0; i < steps; ++i) {
      for (int64_t column = 0; column < tiling_.width(); column += in_line) {
        b_.prefetch(memory_of(right_),
                    right_at(block, share * steps + i, column_tile * tiling_.width() + column));
      }
    }
  }

  void sample(bool along_depth) {
    b_.loop(count_, [&](const Sym& i) {
      const Block block = block_at(i);
      b_.loop(along_depth ? columns_ : tiling_.column_tiles(), [&](const Sym& column) {
        b_.loop(along_depth ? rows_ : tiling_.row_tiles(), [&](const Sym& row) {
          if (!along_depth)
            return run_tile(row, column, block.number, [&](const AddBlock& add) { add(block); });
          const RegisterTile sums(b_, dtype_, 1, 1, lanes_along_depth());
          add_along_depth(sums, 0, block, row, column);
          emit_epilogue(nest_, result_at(block.number, row, column), {},
                        reduce_lanes(ScalarOp::Add, sums.sum(0, 0).get()));
        });
      });
    });
  }

  /// A tile of the sum of the products of the blocks that `for_blocks` adds.
  void run_tile(const Sym& row_tile, const Sym& column_tile, const Sym& result_block,
                const std::function<void(const AddBlock&)>& for_blocks) {
    const Sym first_row = b_.let(tiling_.first_row(row_tile), rows_);
    tiling_.for_width(column_tile, [&](const std::vector<Lanes>& vectors) {
      const int count = static_cast<int>(vectors.size());
      tiling_.for_height(row_tile, [&](int height) {
        const RegisterTile tile(b_, dtype_, height, count, tiling_.lanes());
        for_blocks([&](const Block& block) {
          tile.accumulate(
              depth_,
              [&](int row, const Sym& step) {
                return load(left_, left_at(block, first_row + row, step));
              },
              [&](int v, const Sym& step) {
                return load(right_, right_at(block, step, tiling_.columns_of(column_tile, v)),
                            vectors[v]);
              });
        });
        waiting_->store(0, tile);
      });
      waiting_->for_each(
          0, tiling_.rows_in(row_tile), count, [&](const Sym& row, int vector, Reg sum) {
            const Index position = result_at(result_block, b_.let(first_row + row, rows_),
                                             tiling_.columns_of(column_tile, vector));
            emit_epilogue(nest_, position, vectors[vector], sum);
          });
    });
  }

  int lanes_along_depth() const {
    const int64_t most = std::clamp<int64_t>(depth_.bounds().max, 1, tiling_.lanes());
    return static_cast<int>(std::bit_floor(static_cast<uint64_t>(most)));
  }

  /// Adds a block's products with one column, from `first_row` on, to vector `chain` of `sums`.
  void add_along_depth(const RegisterTile& sums, int chain, const Block& block,
                       const Sym& first_row, const Sym& column) {
    b_.vector_loop(depth_, lanes_along_depth(), [&](const Sym& steps, const Lanes& lanes) {
      const Reg right = load(right_, right_at(block, steps, column), lanes);
      for (int row = 0; row < sums.rows(); ++row) {
        const Reg left = load(left_, left_at(block, first_row + row, steps), lanes);
        sums.sum(row, chain).set(fma(left, right, sums.sum(row, chain).get()));
      }
    });
  }

  void multiply_along_depth() {
    int height = kMostDotRows;
    while (!divide_exactly(rows_, height)) --height;
    // Low blocks take turns, so that their latencies overlap.
    const int chains = std::max(KernelBuilder::kInterleaved / height, 1);
    const Sym parts = floor_div(rows_, height);
    b_.loop(parts, [&](const Sym& part) {
      b_.loop(columns_, [&](const Sym& column) {
        const RegisterTile sums(b_, dtype_, height, chains, lanes_along_depth());
        const auto add = [&](int chain, const Sym& i) {
          const Block block = block_at(i);
          prefetch_next_line(block, part * columns_ + column, (parts * columns_).hint());
          add_along_depth(sums, chain, block, part * height, column);
        };
        const Sym rounds = floor_div(count_, chains);
        b_.loop(rounds, [&](const Sym& round) {
          for (int chain = 0; chain < chains; ++chain) add(chain, round * chains + chain);
        });
        b_.loop(mod(count_, chains), [&](const Sym& i) { add(0, rounds * chains + i); });
        for (int row = 0; row < height; ++row) {
          Reg sum = sums.sum(row, 0).get();
          for (int chain = 1; chain < chains; ++chain) sum = sum + sums.sum(row, chain).get();
          emit_epilogue(nest_, result_at(0, part * height + row, column), {},
                        reduce_lanes(ScalarOp::Add, sum));
        }
      });
    });
  }

  Tiling tiling_;
  std::optional<WaitingTiles> waiting_;
};

}  // namespace

KernelCode sparse_matmul_kernel(const Nest& nest, const CpuTarget& target) {
  return SparseMatMul(nest, target).run();
}

}  // namespace wootz
