#include "schedule/block_product.h"

#include "kernel/conversions.h"
#include "schedule/register_tile.h"

namespace wootz {

BlockProduct::BlockProduct(const Nest& nest, const Target& target)
    : nest_(nest),
      side_(std::get<prim::SparseMatMul>(nest.anchor->primitive).side),
      left_(nest.anchor->operands[0]),
      right_(nest.anchor->operands[1]),
      starts_(nest.anchor->operands[2]),
      places_(nest.anchor->operands[3]),
      dtype_(is_half(left_.dtype) ? DType::Float32 : left_.dtype),
      lines_(starts_.shape.back() - 1),
      blocks_(places_.shape.back()),
      rows_(side_ == Side::Result ? nest.axes.end()[-2].extent : left_.shape.end()[-2]),
      columns_(side_ == Side::Result ? nest.axes.back().extent : right_.shape.back()),
      depth_(side_ == Side::Right ? right_.shape.end()[-2] : left_.shape.back()),
      b_(target) {}

void BlockProduct::turn_to(const Index& batch, const Sym& line) {
  batch_ = batch;
  line_ = line;
  first_ = read_index(starts_, line_, blocks_ + 1);
  Sym end = read_index(starts_, line_ + 1, blocks_ + 1);
  // The last line writes the padding too, so that no part of a result is left unset.
  if (side_ == Side::Result) end = select(equal(line_ + 1, lines_), blocks_, end);
  count_ = b_.let(max(end - first_, 0), blocks_ + 1);
}

Sym BlockProduct::left_at(const Block& block, const Sym& row, const Sym& step) const {
  if (side_ == Side::Left) return left_.offset_at(extended(batch_, {block.number, row, step}));
  return left_.offset_at(side_ == Side::Right ? extended(batch_, {row, block.place * depth_ + step})
                                              : extended(batch_, {line_ * rows_ + row, step}));
}

Sym BlockProduct::right_at(const Block& block, const Sym& step, const Sym& column) const {
  if (side_ == Side::Right) return right_.offset_at(extended(batch_, {block.number, step, column}));
  return right_.offset_at(side_ == Side::Left
                              ? extended(batch_, {block.place * depth_ + step, column})
                              : extended(batch_, {step, block.place * columns_ + column}));
}

Index BlockProduct::result_at(const Sym& block_number, const Sym& row, const Sym& column) const {
  if (side_ == Side::Result) return extended(batch_, {block_number, row, column});
  return side_ == Side::Left ? extended(batch_, {line_ * rows_ + row, column})
                             : extended(batch_, {row, line_ * columns_ + column});
}

Sym BlockProduct::places_in_line() const {
  if (side_ == Side::Result) return floor_div(right_.shape.back(), columns_);
  return floor_div(side_ == Side::Left ? right_.shape.end()[-2] : left_.shape.back(), depth_);
}

Reg BlockProduct::load(const AnchorOperand& factor, const Sym& offset, const Lanes& lanes) {
  return cast(b_.load(memory_of(factor), offset, lanes), dtype_);
}

Sym BlockProduct::read_index(const AnchorOperand& indices, const Sym& which, const Sym& limit) {
  const Reg given = b_.load(memory_of(indices), indices.offset_at(extended(batch_, {which})));
  const Reg held = b_.apply(ScalarOp::Min, {b_.convert(given, DType::UInt64),
                                            b_.bitcast(b_.index(limit - 1), DType::UInt64)});
  return b_.bind(b_.bitcast(held, DType::Int64), limit);
}

BlockProduct::Block BlockProduct::block_at(const Sym& i) {
  const Sym number = b_.let(first_ + i, blocks_);
  return {number, read_index(places_, number, places_in_line())};
}

}  // namespace wootz
