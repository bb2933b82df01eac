// The inner loop that the contractions share: a tile of sums held in registers, to which each
// step adds a column of scalars times a row of vectors.
#pragma once

#include <functional>
#include <vector>

#include "kernel/dot_product.h"
#include "kernel/kernel_builder.h"
#include "nest/nest.h"

namespace wootz {

inline Memory memory_of(const AnchorOperand& operand) { return {operand.buffer, operand.dtype}; }

/// Cuts a matrix into tiles of the shape that multiplies fastest. Rows are spread evenly, so that
/// no tile is much lower than the others; the last column of tiles may be narrow.
class Tiling {
 public:
  /// A `place` of 1 takes the width that the cost model puts second, and so on.
  Tiling(KernelBuilder& builder, const Sym& rows, const Sym& columns, DType dtype, int place = 0,
         const StepNeeds& needs = {});

  int lanes() const { return lanes_; }
  int height() const { return height_; }
  int width() const { return vectors_ * lanes_; }
  const Sym& row_tiles() const { return row_tiles_; }
  const Sym& column_tiles() const { return column_tiles_; }
  Sym first_row(const Sym& row_tile) const;
  Sym rows_in(const Sym& row_tile) const;
  /// The number of different tiles that the code must handle.
  int variants() const;

  /// Emits `body(height)` for each height that the tile can have, if the matrix has that many
  /// `rows`.
  void for_height(const Sym& row_tile, const std::function<void(int)>& body, Range rows = {}) const;
  /// Emits `body(vectors)` for a whole tile and for the narrow one.
  void for_width(const Sym& column_tile,
                 const std::function<void(const std::vector<Lanes>&)>& body) const;
  /// The columns of vector number `vector` in a tile.
  Sym columns_of(const Sym& column_tile, int vector) const;

 private:
  std::vector<int> heights(Range rows) const;

  KernelBuilder& b_;
  Sym rows_;
  Sym columns_;
  int lanes_;
  int height_ = 1;
  int vectors_ = 1;
  Sym row_tiles_;
  Sym column_tiles_;
};

class RegisterTile {
 public:
  /// Gives the scalar of a row, or one vector, for a step.
  using Operand = std::function<Reg(int which, const Sym& step)>;

  /// Gives `sum` plus the product of a row's scalar, in every lane, and a vector.
  using MultiplyAdd = std::function<Reg(Reg scalar, Reg vector, Reg sum)>;

  /// All sums start at zero. Products are fused multiply-adds unless `multiply_add` is given.
  RegisterTile(KernelBuilder& builder, DType dtype, int rows, int vectors, int lanes,
               MultiplyAdd multiply_add = nullptr);

  int rows() const { return rows_; }
  int vectors() const { return vectors_; }
  const Local& sum(int row, int vector) const { return sums_[row * vectors_ + vector]; }
  void for_each(const std::function<void(int row, int vector, const Local&)>& visit) const;

  /// Adds `steps` products. `each_round` is emitted once for each `kUnroll` steps, with their
  /// number.
  void accumulate(const Sym& steps, const Operand& scalar, const Operand& vector,
                  const std::function<void(Sym)>& each_round = nullptr) const;

  void add_product(const Sym& step, const Operand& scalar, const Operand& vector) const;

  static constexpr int kUnroll = 4;

 private:
  KernelBuilder& b_;
  int rows_;
  int vectors_;
  MultiplyAdd multiply_add_;
  std::vector<Local> sums_;
};

/// Scratch in which tiles of sums wait, each in its slot.
class WaitingTiles {
 public:
  using Visit = std::function<void(const Sym& row, int vector, Reg sum)>;

  WaitingTiles(KernelBuilder& builder, const Tiling& tiling, DType dtype, int64_t slots);

  void store(const Sym& slot, const RegisterTile& tile) const;
  void add_to(const RegisterTile& tile, const Sym& slot) const;
  /// A loop over the tile's sums, so that a long epilogue is emitted only a few times.
  void for_each(const Sym& slot, const Sym& rows, int vectors, const Visit& visit) const;

 private:
  Sym offset(const Sym& slot, const Sym& row, int vector) const;

  KernelBuilder& b_;
  const Tiling& tiling_;
  Lanes lanes_;
  Memory sums_;
};

}  // namespace wootz
