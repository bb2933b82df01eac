// A part of a factor in group memory, and how a group's threads copy it there.
#pragma once

#include <vector>

#include "schedule/gpu/factor.h"

namespace wootz::gpu {

/// It is an array of cells. A cell is an element, or a uint32 of two halves that follow each other
/// along the depth. Lines are padded, so that a warp's threads meet in no bank.
struct Stage {
  DType element = DType::Float32;
  int breadth = 8;  // a multiple of 8
  int depth = 8;    // in elements; a multiple of 8 cells
  bool depth_innermost = false;
  Memory memory;

  int in_cell() const { return is_half(element) ? 2 : 1; }
  DType cell_dtype() const { return is_half(element) ? DType::UInt32 : element; }
  int cells_deep() const { return depth / in_cell(); }
  int pitch() const;
  int cells() const { return pitch() * (depth_innermost ? breadth : cells_deep()); }
  int bytes() const { return cells() * size_in_bytes(cell_dtype()); }
  Sym offset_of(const Sym& place, const Sym& cell) const {
    return depth_innermost ? place * pitch() + cell : cell * pitch() + place;
  }

  /// Takes group memory for `copies` of it, which lie one after another.
  void allocate(KernelBuilder& b, int copies = 1);
  Stage copy(const Sym& number) const;
  /// Stores vectors from `place` on along the breadth, one for each element from `first` on.
  void store(const Sym& place, const Sym& first, const std::vector<Reg>& elements) const;
};

/// One thread's share of a copy. Neighbouring threads read neighbouring memory. Fetching and
/// putting are apart, so that other work can hide the wait between them.
class StageCopier {
 public:
  using Fetched = std::vector<std::vector<Reg>>;

  StageCopier(KernelBuilder& builder, const Factor& factor, const Stage& shape, const Sym& thread,
              int threads);

  /// Turns to part number `part` of the breadth. Where that overhangs, the last places repeat.
  void aim(const Index& batch, const Sym& part);
  /// Part number `part` of the depth. Where that overhangs, it is zero.
  Fetched fetch(const Sym& part) const;
  void put(const Fetched& fetched, const Stage& stage) const;

 private:
  struct Piece {
    Sym across;  // in patches
    Sym down;
    Sym exists;
    Factor::Line line;
  };

  KernelBuilder& b_;
  Factor factor_;
  Stage shape_;
  Patch patch_;
  std::vector<Piece> pieces_;
};

}  // namespace wootz::gpu
