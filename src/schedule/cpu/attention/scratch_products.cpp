#include "schedule/cpu/attention/scratch_products.h"

#include "kernel/conversions.h"

namespace wootz {

ScratchProducts::ScratchProducts(KernelBuilder& builder, DType operands)
    : b_(builder),
      has_pairs_(operands == DType::BFloat16),
      dtype_(has_pairs_ ? DType::Float32 : operands),
      lanes_(Lanes::all(builder.lanes_for(dtype_))) {}

ScratchMatrix ScratchProducts::new_matrix(const Sym& rows, const Sym& columns) const {
  // A tile may be wider than what is left of the last row.
  constexpr int64_t kSpareVectors = 8;
  const Sym pitch = whole_vectors(columns);
  const Sym elements = whole_vectors(rows) * pitch + kSpareVectors * lanes_.width;
  return {b_.scratch(dtype_, elements), rows, columns, pitch};
}

Reg ScratchProducts::load(const ScratchMatrix& matrix, const Sym& row, const Sym& columns) const {
  return b_.load(matrix.memory, row * matrix.pitch + columns, lanes_);
}

void ScratchProducts::store(const ScratchMatrix& matrix, const Sym& row, const Sym& columns,
                            Reg value) const {
  b_.store(matrix.memory, row * matrix.pitch + columns, cast(value, dtype_), lanes_);
}

void ScratchProducts::clear(const ScratchMatrix& matrix) const {
  b_.vector_loop(matrix.rows * matrix.pitch, lanes_.width, [&](const Sym& i, const Lanes& lanes) {
    b_.store(matrix.memory, i, b_.constant(dtype_, 0), lanes);
  });
}

ScratchMatrix ScratchProducts::transposed(const ScratchMatrix& matrix) const {
  const int side = lanes_.width;
  const ScratchMatrix result = new_matrix(matrix.columns, matrix.rows);
  b_.loop(floor_div(matrix.rows, side), [&](const Sym& down) {
    b_.loop(floor_div(matrix.pitch, side), [&](const Sym& across) {
      std::vector<Reg> square(side);
      for (int i = 0; i < side; ++i)
        square[i] = load(matrix, down * side + i, across * side + lanes_.number());
      square = b_.transpose(square);
      for (int i = 0; i < side; ++i)
        store(result, across * side + i, down * side + lanes_.number(), square[i]);
    });
  });
  return result;
}

Factor ScratchProducts::by_rows(const ScratchMatrix& matrix, const Sym& rows) const {
  if (!has_pairs_) return {matrix.memory, rows, matrix.pitch, matrix.columns, 1};
  Memory words = new_matrix(matrix.rows, matrix.columns).memory;
  words.dtype = DType::Int32;
  const auto bits_of = [&](Reg x) {
    return b_.convert(b_.bitcast(cast(x, DType::BFloat16), DType::UInt16), DType::Int32);
  };
  b_.loop(ceil_div(rows, 2), [&](const Sym& pair) {
    const Reg has_second = b_.condition(less(2 * pair + 1, rows));
    b_.vector_loop(matrix.pitch, lanes_.width, [&](const Sym& column, const Lanes& lanes) {
      const Reg second = load(matrix, 2 * pair + 1, column);
      const Reg both = bits_of(load(matrix, 2 * pair, column)) |
                       (bits_of(select(has_second, second, second.like(0))) << 16);
      b_.store(words, pair * matrix.pitch + column, both, lanes);
    });
  });
  return {words, ceil_div(rows, 2), matrix.pitch, matrix.columns, 1};
}

Factor ScratchProducts::by_columns(const ScratchMatrix& matrix, const Sym& rows) const {
  if (!has_pairs_) return {matrix.memory, matrix.columns, 1, matrix.rows, matrix.pitch};
  Memory words = new_matrix(matrix.rows, matrix.columns).memory;
  words.dtype = DType::Int32;
  const Lanes half = Lanes::all(lanes_.width / 2);
  b_.loop(floor_div(rows * matrix.pitch, lanes_.width), [&](const Sym& vector) {
    const Reg x = load(matrix, 0, vector * lanes_.width + lanes_.number());
    b_.store(words, vector * half.width + half.number(),
             b_.bitcast(cast(x, DType::BFloat16), DType::Int32), half);
  });
  return {words, ceil_div(matrix.columns, 2), 1, matrix.rows, floor_div(matrix.pitch, 2)};
}

ScratchMatrix ScratchProducts::product(const Factor& left, const Factor& right,
                                       const Sym& rows) const {
  const ScratchMatrix result = new_matrix(left.size, right.size);
  multiply(result, left, right, rows, false);
  return result;
}

void ScratchProducts::add_product(const ScratchMatrix& sums, const Factor& left,
                                  const Factor& right, const Sym& rows) const {
  multiply(sums, left, right, rows, true);
}

void ScratchProducts::multiply(const ScratchMatrix& result, const Factor& left, const Factor& right,
                               const Sym& rows, bool adds) const {
  RegisterTile::MultiplyAdd multiply_add;
  if (has_pairs_) multiply_add = std::bind_front(add_dot_product, prim::Packing::BFloat16s);
  const Tiling tiling(b_, result.rows, result.pitch, dtype_);
  const auto run_tile = [&](const Sym& first, int height, const Sym& column,
                            const std::vector<Lanes>& vectors) {
    const RegisterTile tile(b_, dtype_, height, static_cast<int>(vectors.size()), lanes_.width,
                            multiply_add);
    tile.accumulate(
        right.steps,
        [&](int row, const Sym& step) {
          return b_.load(left.memory, step * left.step_stride + (first + row) * left.stride);
        },
        [&](int v, const Sym& step) {
          return b_.load(right.memory, step * right.step_stride + tiling.columns_of(column, v),
                         lanes_);
        });
    tile.for_each([&](int row, int v, const Local& sum) {
      const Sym columns = tiling.columns_of(column, v);
      const Reg total = adds ? load(result, first + row, columns) + sum.get() : sum.get();
      b_.store(result.memory, (first + row) * result.pitch + columns, total, vectors[v]);
    });
  };
  b_.loop(tiling.column_tiles(), [&](const Sym& column) {
    tiling.for_width(column, [&](const std::vector<Lanes>& vectors) {
      b_.loop(tiling.row_tiles(), [&](const Sym& row_tile) {
        const Sym first = b_.let(tiling.first_row(row_tile), result.rows);
        b_.branch(less(first, rows), [&] {
          tiling.for_height(row_tile,
                            [&](int height) { run_tile(first, height, column, vectors); });
        });
      });
    });
  });
}

}  // namespace wootz
