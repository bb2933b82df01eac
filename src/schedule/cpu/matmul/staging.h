// Factors that were not packed beforehand are copied into scratch, a slab at a time, in the order
// in which tiles read them. That saves a pass over memory, and the memory of a packed copy.
#pragma once

#include <optional>

#include "schedule/register_tile.h"

namespace wootz {

/// Steps along the depth.
struct DepthRange {
  Sym first;
  Sym count;
};

/// A column of tiles of a right side that does not lie in panels.
class StagedRight {
 public:
  static bool is_needed(const Anchor& anchor);
  StagedRight(KernelBuilder& builder, const AnchorOperand& right, const Tiling& tiling,
              int64_t most_steps);

  void stage(const Index& batch, const DepthRange& steps, const Sym& column_tile,
             const std::vector<Lanes>& vectors) const;
  Reg load(const Sym& step, int vector) const;
  /// Prefetches part `part` of `parts` of a piece that will be staged.
  void fetch(const Index& batch, const Sym& first_step, const Sym& column_tile, const Sym& part,
             const Sym& parts) const;

 private:
  Sym slot(const Sym& step, int vector) const;

  KernelBuilder& b_;
  const AnchorOperand& right_;
  const Tiling& tiling_;
  int64_t most_steps_;
  bool is_transposed_;
  Lanes lanes_;
  Memory piece_;
};

/// A block of rows of a left side that is transposed.
class StagedLeft {
 public:
  static bool is_needed(const Anchor& anchor);
  StagedLeft(KernelBuilder& builder, const AnchorOperand& left, const Tiling& tiling,
             int64_t most_steps, int64_t most_tiles);

  /// The block's tiles from `begin` to below `end`.
  void stage(const Index& batch, const DepthRange& steps, const Sym& first_tile, const Sym& begin,
             const Sym& end) const;
  Reg load(const Sym& tile, int row, const Sym& step) const;

 private:
  KernelBuilder& b_;
  const AnchorOperand& left_;
  const Tiling& tiling_;
  int width_;      // of a step of a tile
  int64_t pitch_;  // of a tile
  Memory block_;
};

}  // namespace wootz
