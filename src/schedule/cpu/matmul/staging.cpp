#include "schedule/cpu/matmul/staging.h"

#include <bit>

#include "graph/layouts.h"
#include "graph/panels.h"
#include "kernel/cache_line.h"

namespace wootz {
namespace {

/// With fewer columns on the right, each element on the left is read only a few times.
constexpr int64_t kColumnsWorthStaging = 128;
/// So many rows are read side by side. The hardware follows that many streams.
constexpr int64_t kStepsAtOnce = 16;

std::optional<MatrixStrides> strides_of(const Anchor& anchor, int side) {
  const AnchorOperand& x = anchor.operands[side];
  if (anchor.primitive != Primitive(prim::MatMul{}) || x.dtype != anchor.operands[1 - side].dtype)
    return std::nullopt;
  return plain_strides(x.offset, static_cast<int>(x.shape.size()));
}

}  // namespace

bool StagedRight::is_needed(const Anchor& anchor) {
  const std::optional<MatrixStrides> strides = strides_of(anchor, 1);
  if (!strides || anchor.operands[1].shape.back() == 1) return false;
  return strides->of_columns != 1 ||
         (strides->of_rows.bounds().max > int64_t{4} * kPanelWidth &&
          anchor.operands[0].shape.end()[-2].bounds().max >= kRowsWorthPacking);
}

StagedRight::StagedRight(KernelBuilder& builder, const AnchorOperand& right, const Tiling& tiling,
                         int64_t most_steps)
    : b_(builder),
      right_(right),
      tiling_(tiling),
      most_steps_(most_steps),
      is_transposed_(stride_of(right.offset, static_cast<int>(right.shape.size()) - 1) != Sym(1)),
      lanes_(Lanes::all(tiling.lanes())),
      piece_(builder.scratch(right.dtype, (most_steps + lanes_.width) * tiling.width())) {}

Sym StagedRight::slot(const Sym& step, int vector) const {
  return step * tiling_.width() + tiling_.columns_of(0, vector);
}

void StagedRight::stage(const Index& batch, const DepthRange& steps, const Sym& column_tile,
                        const std::vector<Lanes>& vectors) const {
  const auto read = [&](const Sym& step, const Sym& column, const Lanes& lanes) {
    const Index at = extended(batch, {steps.first + step, column});
    return b_.splat(b_.load(memory_of(right_), right_.offset_at(at), lanes), lanes.width);
  };
  if (!is_transposed_) {
    return b_.loop(steps.count, [&](const Sym& step) {
      for (int v = 0; v < std::ssize(vectors); ++v) {
        const Reg x = read(step, tiling_.columns_of(column_tile, v), vectors[v]);
        b_.store(piece_, slot(step, v), x, lanes_);
      }
    });
  }
  const int side = lanes_.width;
  const Sym& columns = right_.shape.back();
  b_.loop(std::ssize(vectors), [&](const Sym& v) {
    // Lanes past the end repeat the last column.
    std::vector<Sym> own(side);
    for (int i = 0; i < side; ++i) {
      own[i] = column_tile * tiling_.width() + v * side + i;
      if (!divide_exactly(columns, side)) own[i] = b_.let(min(own[i], columns - 1), columns);
    }
    b_.vector_loop(steps.count, side, [&](const Sym& step, const Lanes& lanes) {
      std::vector<Reg> square(side);
      for (int i = 0; i < side; ++i) square[i] = read(step, own[i], lanes);
      square = b_.transpose(square);
      for (int i = 0; i < side; ++i)
        b_.store(piece_, slot(step - lanes.number() + i, 0) + v * side, square[i], lanes_);
    });
  });
}

Reg StagedRight::load(const Sym& step, int vector) const {
  return b_.load(piece_, slot(step, vector), lanes_);
}

void StagedRight::fetch(const Index& batch, const Sym& first_step, const Sym& column_tile,
                        const Sym& part, const Sym& parts) const {
  const int64_t width = tiling_.width();
  const int64_t rows = is_transposed_ ? width : most_steps_;
  const int64_t length = is_transposed_ ? most_steps_ : width;
  const Sym share = b_.let(ceil_div(rows, max(parts, 1)), rows + 1);
  b_.loop(min(share, rows - part * share), [&](const Sym& i) {
    const Sym row = part * share + i;
    const Index at = extended(batch, {first_step + (is_transposed_ ? 0 : row),
                                      column_tile * width + (is_transposed_ ? row : 0)});
    const Sym start = b_.let(right_.offset_at(at), INT64_MAX);
    for (int64_t along = 0; along < length; along += in_cache_line(right_.dtype))
      b_.prefetch(memory_of(right_), start + along);
    b_.prefetch(memory_of(right_), start + length - 1);
  });
}

bool StagedLeft::is_needed(const Anchor& anchor) {
  const std::optional<MatrixStrides> strides = strides_of(anchor, 0);
  return strides && strides->of_columns.hint() > kPanelWidth &&
         anchor.operands[1].shape.back().hint() >= kColumnsWorthStaging;
}

StagedLeft::StagedLeft(KernelBuilder& builder, const AnchorOperand& left, const Tiling& tiling,
                       int64_t most_steps, int64_t most_tiles)
    : b_(builder),
      left_(left),
      tiling_(tiling),
      width_(static_cast<int>(std::bit_ceil(static_cast<unsigned>(tiling.height())))),
      // Tiles that were a power of two apart would share a set of the cache.
      pitch_(most_steps * width_ + in_cache_line(left.dtype)),
      block_(builder.scratch(left.dtype, most_tiles * pitch_)) {}

void StagedLeft::stage(const Index& batch, const DepthRange& steps, const Sym& first_tile,
                       const Sym& begin, const Sym& end) const {
  b_.loop(ceil_div(steps.count, kStepsAtOnce), [&](const Sym& group) {
    const Sym count =
        b_.let(min(kStepsAtOnce, steps.count - group * kStepsAtOnce), kStepsAtOnce + 1);
    b_.loop(end - begin, [&](const Sym& i) {
      const Sym tile = b_.let(first_tile + begin + i, tiling_.row_tiles());
      const Lanes rows{width_, b_.let(tiling_.rows_in(tile), tiling_.height() + 1)};
      const Sym first_row = b_.let(tiling_.first_row(tile), left_.shape.end()[-2]);
      b_.loop(count, [&](const Sym& j) {
        const Sym step = group * kStepsAtOnce + j;
        const Index at = extended(batch, {first_row + rows.number(), steps.first + step});
        b_.store(block_, (begin + i) * pitch_ + step * width_ + rows.number(),
                 b_.load(memory_of(left_), left_.offset_at(at), rows), Lanes::all(width_));
      });
    });
  });
}

Reg StagedLeft::load(const Sym& tile, int row, const Sym& step) const {
  return b_.load(block_, tile * pitch_ + step * width_ + row);
}

}  // namespace wootz
