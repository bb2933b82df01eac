// How a matmul is cut up to suit the caches.
#pragma once

#include <optional>

#include "schedule/cpu/matmul/matmul_steps.h"
#include "schedule/register_tile.h"
#include "schedule/tuning.h"

namespace wootz {

/// An operand's offset at the start of a strip of the depth, and its stride along the strip.
struct Line {
  Sym start;
  Sym stride;
  Sym at(const Sym& step) const { return start + step * stride; }
};

/// The line through `position` along `axis`, in strip number `strip`, if the strips are straight.
std::optional<Line> line_of(const AnchorOperand& operand, Index position, size_t axis,
                            const Sym& strip, const Sym& strip_length);

struct MatMulPlan {
  // The depth is cut into strips within which both operands have fixed strides: one strip in a
  // plain matmul, one for each row of the window in a convolution.
  Sym strip_length;  // in steps
  Sym strips;
  // A slab is a part of one strip, or several whole ones.
  int64_t steps_in_slab = 1;  // of each strip
  int64_t strips_in_slab = 1;
  Sym cuts;  // of each strip
  Sym slabs;

  // The tiles of rows are grouped in blocks.
  Sym blocks;
  Sym tiles_in_block;
  int64_t most_tiles_in_block = 1;
  /// A block's column of tiles is this many tasks, so that there are enough for many threads.
  int64_t parts = 1;
  int64_t tiles_in_part = 1;
  /// How many columns of tiles may share a slab of A, while their sums wait in scratch.
  int64_t longest_run = 1;
  /// What is prefetched of B while a piece of it is multiplied.
  enum class Ahead : uint8_t { Nothing, NextLines, NextPiece };
  Ahead ahead = Ahead::Nothing;
  // See staging.h. The depth is then one strip.
  bool stages_left = false;
  bool stages_right = false;

  Sym first_strip(const Sym& slab) const { return floor_div(slab, cuts) * strips_in_slab; }
  Sym first_step(const Sym& slab) const { return mod(slab, cuts) * steps_in_slab; }
};

MatMulPlan plan_matmul(const Anchor& anchor, const MatMulSteps& steps, const Tiling& tiling,
                       const CpuTarget& target, const Tuning& tuning);

}  // namespace wootz
