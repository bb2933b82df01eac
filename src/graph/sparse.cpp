#include "graph/sparse.h"

#include <array>

#include "graph/panels.h"

namespace wootz {
namespace {

using enum ScalarOp;

DType widened(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }

Shape with_last_two(Shape shape, const Sym& rows, const Sym& columns) {
  shape.end()[-2] = rows;
  shape.back() = columns;
  return shape;
}

Value multiply(GraphBuilder& b, prim::SparseSide side, Value left, Value right,
               const BlockPattern& pattern, const Shape& shape) {
  const DType dtype = widened(left->dtype);
  if (element_count(left->shape) == 0 || element_count(right->shape) == 0 ||
      element_count(shape) == 0) {
    return b.full(dtype, shape, 0);
  }
  return b.add(prim::SparseMatMul{side}, {left, right, pattern.starts, pattern.places}, dtype,
               shape);
}

Sym lines_of(const BlockPattern& pattern) { return pattern.starts->shape.back() - 1; }

/// Arithmetic on tensors of panels that have `rows` rows.
class PanelRows {
 public:
  PanelRows(GraphBuilder& b, Value like, const Sym& rows)
      : b_(b), shape_(with_last_two(like->shape, rows, like->shape.back())) {}

  Sym row() const { return coordinates(shape_).end()[-2]; }
  /// In each row, the row of `panels` that `source` names.
  Value read(Value panels, const Sym& source) const {
    Index at = coordinates(shape_);
    at.end()[-2] = source;
    return b_.view(panels, shape_, at);
  }
  Value integer(const Sym& value) const { return b_.cast(b_.iota(shape_, value), DType::Int32); }

 private:
  GraphBuilder& b_;
  Shape shape_;
};

}  // namespace

Value blocks_times_dense(GraphBuilder& b, const BlockPattern& pattern, Value blocks, Value dense) {
  const Sym rows = lines_of(pattern) * blocks->shape.end()[-2];
  return multiply(b, prim::SparseSide::Left, blocks, dense, pattern,
                  with_last_two(dense->shape, rows, dense->shape.back()));
}

Value dense_times_blocks(GraphBuilder& b, Value dense, const BlockPattern& pattern, Value blocks) {
  const Sym columns = lines_of(pattern) * blocks->shape.back();
  return multiply(b, prim::SparseSide::Right, dense, blocks, pattern,
                  with_last_two(dense->shape, dense->shape.end()[-2], columns));
}

Value blocks_of_product(GraphBuilder& b, const BlockPattern& pattern, Value left, Value right,
                        const Sym& height, const Sym& width) {
  Shape shape = pattern.places->shape;
  shape.insert(shape.end(), {height, width});
  return multiply(b, prim::SparseSide::Result, left, right, pattern, shape);
}

SemiStructured compress_semi_structured(GraphBuilder& b, Value matrices) {
  constexpr int kGroup = SemiStructured::kGroup;
  constexpr int kInWord = SemiStructured::kElementsInWord;
  const Sym& depth = matrices->shape.end()[-2];
  const Sym words = ceil_div(depth, SemiStructured::kDepthOfWord);
  const std::vector<Sym> before(matrices->shape.size(), 0);
  const std::vector<Sym> after =
      with_last_two(before, words * SemiStructured::kDepthOfWord - depth, 0);
  Value panels = cut_into_panels(b, b.pad(matrices, before, after, 0), SemiStructured::kPanelWidth);

  const PanelRows kept(b, panels, words * kInWord);
  std::array<Value, kGroup> group{};
  std::array<Value, kGroup> has{};
  std::array<Value, kGroup> numbers{};
  for (int i = 0; i < kGroup; ++i) {
    group[i] = kept.read(panels, floor_div(kept.row(), 2) * kGroup + i);
    Value wide = b.cast(group[i], widened(panels->dtype));
    has[i] = b.pointwise(Not, {b.pointwise(Equal, {wide, b.full_like(wide, 0)})});
    numbers[i] = kept.integer(i);
  }
  // A group of fewer than two keeps zeros too, from as far up as it can.
  Value is_second = b.cast(kept.integer(mod(kept.row(), 2)), DType::Bool);
  Value starts_at_1 = b.pointwise(And, {has[1], b.pointwise(Or, {has[2], has[3]})});
  Value starts_at_2 = b.pointwise(And, {has[2], has[3]});
  const auto choose = [&](const std::array<Value, kGroup>& from) {
    Value first = b.pointwise(
        Select, {starts_at_2, from[2], b.pointwise(Select, {starts_at_1, from[1], from[0]})});
    Value second =
        b.pointwise(Select, {has[3], from[3], b.pointwise(Select, {has[2], from[2], from[1]})});
    return b.pointwise(Select, {is_second, second, first});
  };

  Value bits = b.pointwise(
      ShiftLeft,
      {choose(numbers), kept.integer(mod(kept.row(), kInWord) * SemiStructured::kPositionBits)});
  const Shape of_words = with_last_two(panels->shape, words, SemiStructured::kPanelWidth);
  Shape in_words = of_words;
  in_words.insert(in_words.end() - 1, kInWord);
  Value positions = b.reduce(ReduceOp::Sum, b.reshape(bits, in_words), {panels->rank() - 1});
  return {b.materialize(choose(group)), b.materialize(b.reshape(positions, of_words))};
}

Value expand_semi_structured(GraphBuilder& b, const SemiStructured& matrices) {
  const auto [elements, positions] = matrices;
  const PanelRows dense(b, elements, 2 * elements->shape.end()[-2]);
  Value word = dense.read(positions, floor_div(dense.row(), SemiStructured::kDepthOfWord));
  Value wanted = dense.integer(mod(dense.row(), SemiStructured::kGroup));
  Value result = b.full(elements->dtype, word->shape, 0);
  for (const int which : {0, 1}) {
    const Sym element = floor_div(dense.row(), SemiStructured::kGroup) * 2 + which;
    const Sym shift = mod(element, SemiStructured::kElementsInWord) * SemiStructured::kPositionBits;
    Value position = b.pointwise(And, {b.pointwise(ShiftRight, {word, dense.integer(shift)}),
                                       dense.integer(SemiStructured::kGroup - 1)});
    result = b.pointwise(
        Select, {b.pointwise(Equal, {position, wanted}), dense.read(elements, element), result});
  }
  return result;
}

Value dense_times_semi_structured(GraphBuilder& b, Value dense, const SemiStructured& right,
                                  const Sym& columns) {
  const Sym& depth = dense->shape.back();
  const DType dtype = widened(dense->dtype);
  const Shape shape = with_last_two(dense->shape, dense->shape.end()[-2], columns);
  if (depth == 0 || element_count(shape) == 0) return b.full(dtype, shape, 0);
  // The kernel reads the last panel whole.
  const Sym padded = right.elements->shape.end()[-3] * SemiStructured::kPanelWidth;
  const auto as_operand = [&](Value panels, const Sym& rows) {
    return b.broadcast(join_panels(b, panels, rows, padded), with_last_two(shape, rows, padded));
  };
  return b.add(prim::SemiStructuredMatMul{},
               {dense, as_operand(right.elements, floor_div(depth, 2)),
                as_operand(right.positions, right.positions->shape.end()[-2])},
               dtype, shape);
}

}  // namespace wootz
