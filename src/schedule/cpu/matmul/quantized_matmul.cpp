// Weights of 4 or 8 bits times rows of int8, as graph/quantized_groups.h has them.
//
// A task is one panel, which it reads once and in order. All the rows of its block pass each group
// in register tiles of integer sums, which are then scaled and added to floats in the first-level
// cache. So a row's result does not depend on the others.
#include <algorithm>

#include "graph/quantized_groups.h"
#include "kernel/cache_line.h"
#include "kernel/conversions.h"
#include "schedule/cpu/matmul/row_blocks.h"
#include "schedule/cpu/templates.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {
namespace {

/// About what memory delivers to one core in the time of its latency.
constexpr int kBytesInFlight = 4096;

class QuantizedMatMul {
 public:
  QuantizedMatMul(const Nest& nest, const CpuTarget& target)
      : nest_(nest),
        rows_(nest.anchor->operands[0]),
        words_(nest.anchor->operands[1]),
        scales_(nest.anchor->operands[2]),
        bits_(std::get<prim::QuantizedMatMul>(nest.anchor->primitive).bits),
        b_(target),
        lanes_(Lanes::all(b_.lanes_for(DType::Float32))),
        vectors_(kQuantizedPanelWidth / lanes_.width),
        most_sums_(target.vector_registers() / 2),
        sums_(b_.scratch(DType::Float32, kMostRowsInBlock * kQuantizedPanelWidth)) {}

  KernelCode run() {
    const std::vector<AnchorOperand>& operands = nest_.anchor->operands;
    for_each_row_block(b_, rows_.shape[1], operands.size() > 3 ? &operands[3] : nullptr,
                       words_.shape[0], words_.shape[1], groups() * vectors_ * kGroupWords,
                       [&](const RowBlock& block) { multiply(block); });
    KernelCode code = b_.finish();
    code.keeps_order = true;
    return code;
  }

 private:
  /// Some rows of a block, by some vectors of one group.
  struct Tile {
    Index weights;  // where the group lies
    Sym block_start;
    Sym first_row;  // in the block
    int rows = 0;
    Sym first_vector;
    int vectors = 0;
  };

  const Sym& groups() const { return rows_.shape[0]; }
  Sym columns_of(const Sym& vector) const { return vector * lanes_.width + lanes_.number(); }
  Sym slot(const Sym& row, const Sym& vector) const {
    return row * kQuantizedPanelWidth + columns_of(vector);
  }

  void multiply(const RowBlock& block) {
    b_.loop(block.rows, [&](const Sym& row) {
      for (int v = 0; v < vectors_; ++v)
        b_.store(sums_, slot(row, v), b_.constant(DType::Float32, 0), lanes_);
    });
    const int most_rows = most_sums_ / 2;
    const Sym whole = b_.let(floor_div(block.rows, most_rows), kMostRowsInBlock);
    const Sym rest = b_.let(mod(block.rows, most_rows), most_rows);
    b_.loop(groups(), [&](const Sym& group) {
      const Index weights{block.expert, block.column, group};
      prefetch(weights);
      const auto add_tiles = [&](const Sym& first_row, const Sym& tiles, int rows) {
        int width = vectors_;
        while (rows * width > most_sums_) width /= 2;
        const int passes = vectors_ / width;
        // In one loop, so that LLVM finds nothing to hoist, which it would have to spill.
        b_.loop(tiles * passes, [&](const Sym& i) {
          add_tile({weights, block.first_row,
                    b_.let(first_row + floor_div(i, passes) * rows, kMostRowsInBlock), rows,
                    b_.let(mod(i, passes), passes) * width, width});
        });
      };
      add_tiles(0, whole, most_rows);
      for (int rows = 1; rows < most_rows; ++rows) {
        b_.branch(equal(rest, rows), [&] { add_tiles(whole * most_rows, 1, rows); });
      }
    });
    finish(block);
  }

  /// Panels follow each other, so this runs on into the next task's.
  void prefetch(const Index& weights) {
    const int64_t in_group = int64_t{bits_} * kQuantizedPanelWidth;
    const int64_t ahead = kBytesInFlight / (in_group * size_in_bytes(DType::Int32));
    const Sym start = words_.offset_at(extended(weights, {0, 0})) + ahead * in_group;
    for (int64_t i = 0; i < in_group; i += in_cache_line(DType::Int32)) {
      b_.prefetch(memory_of(words_), start + i);
    }
    b_.prefetch(memory_of(scales_),
                scales_.offset_at(extended(weights, {0})) + ahead * kQuantizedPanelWidth);
  }

  /// Whether a whole group's products may be summed in 16 bits, which saves a multiplication each.
  bool sums_shorts() const {
    return bits_ == 4 && multiplies_pairs(b_.target()) && !has_instruction(b_.target(), kByteQuads);
  }

  Reg add_products(Reg codes, Reg weights, Reg sum) const {
    if (!sums_shorts()) return add_dot_product(prim::Packing::SmallBytes, weights, codes, sum);
    KernelBuilder& b = *sum.builder;
    const Reg pairs = dot_product(kBytePairs, {weights, codes});
    return b.bitcast(b.bitcast(sum, DType::Int16) + b.bitcast(pairs, DType::Int16), DType::Int32);
  }

  Reg row_word(const Tile& tile, int row, const Sym& word) {
    const Index at{tile.weights.back(), tile.block_start + tile.first_row + row, word};
    return b_.load(memory_of(rows_), rows_.offset_at(at));
  }

  void add_tile(const Tile& tile) {
    const RegisterTile sums(
        b_, DType::Int32, tile.rows, tile.vectors, lanes_.width,
        [this](Reg codes, Reg weights, Reg sum) { return add_products(codes, weights, sum); });
    for (int word = 0; word < bits_; ++word) {
      for (int half = 0; half < kGroupWords / bits_; ++half) {
        sums.add_product(
            word, [&](int row, const Sym&) { return row_word(tile, row, word + half * bits_); },
            [&](int v, const Sym&) { return weight_bytes(tile, word, v, half); });
      }
    }
    add_scaled(tile, sums);
  }

  Reg weight_bytes(const Tile& tile, const Sym& word, int vector, int half) {
    const Sym offset =
        words_.offset_at(extended(tile.weights, {word, columns_of(tile.first_vector + vector)}));
    const Reg codes = b_.load(memory_of(words_), offset, lanes_);
    return bits_ == kGroupWords ? codes : (codes >> (4 * half)) & codes.like(0x0f0f'0f0f);
  }

  void add_scaled(const Tile& tile, const RegisterTile& sums) {
    std::vector<Reg> scales;
    for (int v = 0; v < sums.vectors(); ++v) {
      const Sym place =
          scales_.offset_at(extended(tile.weights, {columns_of(tile.first_vector + v)}));
      scales.push_back(cast(b_.load(memory_of(scales_), place, lanes_), DType::Float32));
    }
    for (int row = 0; row < sums.rows(); ++row) {
      const auto of_row = [&](int word) {
        return b_.splat(b_.bitcast(row_word(tile, row, word), DType::Float32), lanes_.width);
      };
      const Reg scale = of_row(kRowScaleWord);
      const Reg offset = of_row(kRowOffsetWord);
      for (int v = 0; v < sums.vectors(); ++v) {
        Reg sum = sums.sum(row, v).get();
        if (sums_shorts()) {
          sum = dot_product(kShortPairs, {sum, b_.splat(sum.like(0x0001'0001), lanes_.width)});
        }
        const Reg product = fma(b_.convert(sum, DType::Float32), scale, offset);
        const Sym total = slot(tile.first_row + row, tile.first_vector + v);
        b_.store(sums_, total, fma(product, scales[v], b_.load(sums_, total, lanes_)), lanes_);
      }
    }
  }

  void finish(const RowBlock& block) {
    const int64_t columns = nest_.axes[1].extent.offset();
    const auto store = [&](int width) {
      const int vectors = (width + lanes_.width - 1) / lanes_.width;
      b_.interleaved_loop(block.rows, vectors, [&](const Sym& row, int v) {
        const Index at{b_.let(block.first_row + row, rows_.shape[1]),
                       block.column * kQuantizedPanelWidth + columns_of(v)};
        const Lanes lanes{lanes_.width, std::min(width - v * lanes_.width, lanes_.width)};
        emit_epilogue(nest_, at, lanes, b_.load(sums_, slot(row, v), lanes_));
      });
    };
    b_.branch(
        less(block.column, columns / kQuantizedPanelWidth), [&] { store(kQuantizedPanelWidth); },
        [&] { store(static_cast<int>(columns % kQuantizedPanelWidth)); });
  }

  const Nest& nest_;
  const AnchorOperand& rows_;
  const AnchorOperand& words_;
  const AnchorOperand& scales_;
  int bits_;
  KernelBuilder b_;
  Lanes lanes_;
  int vectors_;  // in a panel
  int most_sums_;
  Memory sums_;
};

}  // namespace

KernelCode quantized_matmul_kernel(const Nest& nest, const CpuTarget& target) {
  return QuantizedMatMul(nest, target).run();
}

}  // namespace wootz
