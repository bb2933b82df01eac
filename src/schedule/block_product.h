// What every target's template of a SparseMatMul needs: the blocks of a line, and where the
// elements of each one's product lie (see graph/sparse.h).
#pragma once

#include "kernel/kernel_builder.h"
#include "nest/nest.h"

namespace wootz {

class BlockProduct {
 protected:
  using Side = prim::SparseSide;

  struct Block {
    Sym number;
    Sym place;
  };

  BlockProduct(const Nest& nest, const Target& target);

  void turn_to(const Index& batch, const Sym& line);
  /// The `i`-th block of the line in hand.
  Block block_at(const Sym& i);

  Sym left_at(const Block& block, const Sym& row, const Sym& step) const;
  Sym right_at(const Block& block, const Sym& step, const Sym& column) const;
  Index result_at(const Sym& block_number, const Sym& row, const Sym& column) const;
  Reg load(const AnchorOperand& factor, const Sym& offset, const Lanes& lanes = {});

  const Nest& nest_;
  Side side_;
  const AnchorOperand& left_;
  const AnchorOperand& right_;
  const AnchorOperand& starts_;
  const AnchorOperand& places_;
  DType dtype_;
  Sym lines_;
  Sym blocks_;
  // The sizes of one block's product.
  Sym rows_;
  Sym columns_;
  Sym depth_;
  KernelBuilder b_;

  // The line in hand, and its blocks.
  Index batch_;
  Sym line_;
  Sym first_;
  Sym count_;

 private:
  Sym places_in_line() const;
  /// It is held below `limit`, so that no pattern can lead outside the buffers.
  Sym read_index(const AnchorOperand& indices, const Sym& which, const Sym& limit);
};

}  // namespace wootz
