// Products in which one matrix is only some of its blocks, on a GPU.
//
// A tile is a few rows by one vector of a line's product, and neighbouring threads have
// neighbouring vectors. Where that gives too few threads, several take turns at the line's blocks.
#include <algorithm>

#include "schedule/block_product.h"
#include "schedule/expr_emitter.h"
#include "schedule/gpu/contractions.h"
#include "schedule/gpu/cost.h"
#include "schedule/gpu/sharing.h"

namespace wootz::gpu {
namespace {

constexpr int64_t kMostRows = 4;
/// Of blocks, in a line whose length varies.
constexpr int64_t kUsualLine = 32;

class SparseMatMul : BlockProduct {
 public:
  SparseMatMul(const Nest& nest, const GpuTarget& target)
      : BlockProduct(nest, target),
        height_(static_cast<int>(expected(min(rows_, kMostRows), kMostRows))) {
    int width = kGpuAlignment / size_in_bytes(dtype_);
    while (width > 1 && !divide_exactly(columns_, width)) width /= 2;
    lanes_ = Lanes::all(width);
  }

  KernelCode run() {
    const Shape batch(starts_.shape.begin(), starts_.shape.end() - 1);
    const Shape tiles =
        extended(batch, {lines_, ceil_div(rows_, height_), floor_div(columns_, lanes_.width)});
    const Sharing sharing = plan(tiles);
    for_each_share(b_, element_count(tiles), sharing, [&](const Share& share) {
      const Index position = b_.let_position(share.tile(), tiles);
      turn_to({position.begin(), position.end() - 3}, position.end()[-3]);
      first_row_ = position.end()[-2] * height_;
      column_ = position.back() * lanes_.width + lanes_.number();
      const auto for_each_block = [&](const std::function<void(const Block&)>& body) {
        b_.loop(ceil_div(count_ - share.sharer(), sharing.sharers),
                [&](const Sym& turn) { body(block_at(turn * sharing.sharers + share.sharer())); });
      };
      if (side_ != Side::Result) {
        const RegisterTile sums(b_, dtype_, height_, 1, lanes_.width);
        for_each_block([&](const Block& block) { multiply(sums, block); });
        return share.add_up(sums, finisher(0));
      }
      b_.branch(share.exists(), [&] {
        for_each_block([&](const Block& block) {
          const RegisterTile sums(b_, dtype_, height_, 1, lanes_.width);
          multiply(sums, block);
          drain(sums, finisher(block.number));
        });
      });
    });
    return b_.finish();
  }

 private:
  Sharing plan(const Shape& tiles) const {
    const GpuTarget& gpu = b_.target().gpu();
    const int64_t count = expected(element_count(tiles));
    const int64_t in_line =
        parts_of(expected(blocks_, kUsualLine * expected(lines_)), expected(lines_));
    return plan_sharing(gpu, count, std::min(parts_of(threads_to_fill(gpu), count), in_line),
                        std::min<int64_t>(expected(tiles.back()), kWarp),
                        int64_t{height_} * lanes_.width * size_in_bytes(dtype_));
  }

  /// Rows past the end repeat the last.
  void multiply(const RegisterTile& sums, const Block& block) {
    sums.accumulate(
        depth_,
        [&](int row, const Sym& step) {
          return load(left_, left_at(block, min(first_row_ + row, rows_ - 1), step));
        },
        [&](int, const Sym& step) { return load(right_, right_at(block, step, column_), lanes_); });
  }

  TakeSum finisher(const Sym& block_number) {
    return [=, this](const Sym& row, int, Reg sum) {
      b_.branch(less(first_row_ + row, rows_), [&] {
        emit_epilogue(nest_, result_at(block_number, b_.let(first_row_ + row, rows_), column_),
                      lanes_, sum);
      });
    };
  }

  int height_;
  Lanes lanes_;
  Sym first_row_;
  Sym column_;
};

}  // namespace

KernelCode sparse_matmul_kernel(const Nest& nest, const GpuTarget& target) {
  return SparseMatMul(nest, target).run();
}

}  // namespace wootz::gpu
