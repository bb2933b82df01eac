// Small matrices in scratch, and their products in register tiles.
#pragma once

#include "schedule/register_tile.h"

namespace wootz {

/// Rows are whole vectors. What lies past the rows and columns in use is arbitrary.
struct ScratchMatrix {
  Memory memory;
  Sym rows;
  Sym columns;
  Sym pitch;
};

/// One side of a product: for each step, an element for each of the result's rows or columns.
struct Factor {
  Memory memory;
  Sym steps;
  Sym step_stride;
  Sym size;
  Sym stride;
};

class ScratchProducts {
 public:
  /// With operands of bfloat16, matrices are float32 and a factor's elements are pairs.
  ScratchProducts(KernelBuilder& builder, DType operands);

  DType dtype() const { return dtype_; }
  const Lanes& lanes() const { return lanes_; }
  Sym whole_vectors(const Sym& count) const { return ceil_div(count, lanes_.width) * lanes_.width; }

  ScratchMatrix new_matrix(const Sym& rows, const Sym& columns) const;
  /// The `columns` hold the lane number.
  Reg load(const ScratchMatrix& matrix, const Sym& row, const Sym& columns) const;
  void store(const ScratchMatrix& matrix, const Sym& row, const Sym& columns, Reg value) const;
  void clear(const ScratchMatrix& matrix) const;
  /// Its rows are a whole number of vectors.
  ScratchMatrix transposed(const ScratchMatrix& matrix) const;

  /// A factor that steps through the first `rows` rows.
  Factor by_rows(const ScratchMatrix& matrix, const Sym& rows) const;
  /// A left factor that steps through the columns, of which only the first `rows` rows are used.
  Factor by_columns(const ScratchMatrix& matrix, const Sym& rows) const;

  /// The first `rows` rows of a product, over the steps of `right`.
  ScratchMatrix product(const Factor& left, const Factor& right, const Sym& rows) const;
  void add_product(const ScratchMatrix& sums, const Factor& left, const Factor& right,
                   const Sym& rows) const;

 private:
  void multiply(const ScratchMatrix& result, const Factor& left, const Factor& right,
                const Sym& rows, bool adds) const;

  KernelBuilder& b_;
  bool has_pairs_;
  DType dtype_;
  Lanes lanes_;
};

}  // namespace wootz
