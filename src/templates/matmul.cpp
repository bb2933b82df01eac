// C = A B in register tiles. A is read one scalar at a time, where it lies. B is read in vectors,
// and fastest from panels (see passes/pack_operands.h).
//
// A task is a block of rows by one column of tiles. For a run of tasks, the depth is cut into
// slabs: a slab of one column of B stays in the first-level cache while the block's tiles pass it,
// the slab of A stays in the second, and the next piece of B is prefetched meanwhile.
#include <algorithm>
#include <cstdlib>

#include "loops/expr_emitter.h"
#include "passes/pack_operands.h"
#include "templates/register_tile.h"
#include "templates/templates.h"

namespace wootz {
namespace {

int64_t knob(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : otherwise;
}

/// Variables for looking at an offset. No kernel has this many.
constexpr int kProbe = 1 << 24;
/// An epilogue is repeated for each vector of a tile only if that takes few instructions.
constexpr int kMostInlineCost = 10;
constexpr int kMostInlineVariants = 4;

void collect_divisors(const Sym& sum, int variable, std::vector<Sym>& divisors) {
  for (const Term& term : sum.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->is_leaf() || !atom->lhs.uses_variable(variable)) continue;
      if (atom->kind == Atom::Kind::FloorDiv || atom->kind == Atom::Kind::Mod)
        divisors.push_back(atom->rhs);
      collect_divisors(atom->lhs, variable, divisors);
    }
  }
}

/// The largest divisor of `total` that is at most `most`, unless all are far below that.
int64_t even_part(const Sym& total, int64_t most, int64_t multiple_of) {
  if (!total.is_constant()) return most;
  const int64_t size = std::max<int64_t>(total.offset(), 1);
  if (size <= most) return size;
  for (int64_t part = most - most % multiple_of; part > most / 2; part -= multiple_of) {
    if (size % part == 0) return part;
  }
  const int64_t parts = (size + most - 1) / most;
  return ceil_div(size, parts * multiple_of).offset() * multiple_of;
}

/// The depth is `strips` strips of `strip` steps, within which both operands have fixed strides:
/// all of it in a plain matmul, a row of the window in a convolution.
struct Depth {
  Sym strip;
  Sym strips;
  int64_t steps_in_slab = 1;  // of one strip
  int64_t strips_in_slab = 1;
  Sym cuts;  // of each strip
  Sym slabs;
};

class MatMul {
 public:
  MatMul(const Nest& nest, const Target& target)
      : nest_(nest),
        left_(nest.anchor->operands[0]),
        right_(nest.anchor->operands[1]),
        element_bytes_(size_in_bytes(left_.dtype)),
        b_(target),
        tiling_(b_, left_.shape.end()[-2], right_.shape.back(), left_.dtype),
        depth_(plan_depth()) {}

  KernelCode run() {
    const Target& target = b_.target();
    const int64_t slab_steps = depth_.steps_in_slab * depth_.strips_in_slab;
    const int64_t right_bytes =
        element_count(std::span(right_.shape).last(2)).hint() * element_bytes_;
    // A small B stays in cache anyway, and low blocks then write C almost in order.
    streams_right_ = right_bytes > target.l2_bytes / knob("SMALLB", 4);
    const int64_t most_rows = streams_right_ ? knob("MROWS", 216) : knob("SROWS", 48);
    const Sym least_blocks = ceil_div(tiling_.row_tiles(), most_rows / tiling_.height());
    const Sym block_tiles = max(ceil_div(tiling_.row_tiles(), max(least_blocks, 1)), 1);
    const int64_t most_tiles = std::min(block_tiles.bounds().max, most_rows / tiling_.height());
    const int64_t tile_elements = int64_t{tiling_.height()} * tiling_.width();
    const int64_t longest_run =
        depth_.slabs == 1 ? INT32_MAX
                          : std::max<int64_t>(target.l2_bytes / knob("CFRAC", 4) /
                                                  (most_tiles * tile_elements * element_bytes_),
                                              1);
    partial_ =
        b_.scratch(left_.dtype, (depth_.slabs == 1 ? 1 : longest_run * most_tiles) * tile_elements);

    Shape blocks(left_.shape.begin(), left_.shape.end() - 2);
    blocks.push_back(least_blocks);
    const Sym cycles = 8 + block_tiles * (tile_elements / tiling_.lanes()) *
                               (floor_div(left_.shape.back(), 2) + total_cost(nest_));
    b_.for_each_run(
        element_count(blocks), tiling_.column_tiles(), longest_run, cycles,
        [&](const Sym& block, const Sym& first_column, const Sym& columns) {
          batch_ = delinearize(block, blocks);
          for (size_t d = 0; d < blocks.size(); ++d) batch_[d] = b_.let(batch_[d], blocks[d]);
          const Sym first_tile = b_.let(batch_.back() * block_tiles, tiling_.row_tiles());
          batch_.pop_back();
          const Sym tiles =
              b_.let(min(block_tiles, tiling_.row_tiles() - first_tile), most_tiles + 1);
          b_.loop(depth_.slabs, [&](const Sym& slab) {
            b_.loop(columns, [&](const Sym& j) {
              Piece piece{slab, b_.let(first_column + j, tiling_.column_tiles())};
              // The piece after this one: the next column, else the next slab, else the next run.
              const Sym last_column = equal(j + 1, columns);
              const Sym next_slab = last_column * less(slab + 1, depth_.slabs);
              const Piece next{
                  b_.let(select(last_column, next_slab * (slab + 1), slab), depth_.slabs),
                  b_.let(select(next_slab, first_column, piece.column + 1), INT32_MAX)};
              const Prefetch prefetch = plan_prefetch(next, tiles, block_tiles.hint());
              b_.loop(tiles, [&](const Sym& t) {
                run_tile(piece, b_.let(first_tile + t, tiling_.row_tiles()),
                         depth_.slabs == 1 ? 0 : (j * most_tiles + t) * tile_elements,
                         {prefetch.starts, prefetch.step, prefetch.lines,
                          t * (slab_steps / RegisterTile::kUnroll)});
              });
            });
          });
        });
    return b_.finish();
  }

 private:
  /// One slab of one column of tiles of B.
  struct Piece {
    Sym slab;
    Sym column;
  };

  /// The tiles of a block share the work of fetching the next piece.
  struct Prefetch {
    std::vector<Sym> starts;  // of each panel; none if B is not worth prefetching
    Sym step;                 // in elements, for each round of the inner loop
    int64_t lines = 0;        // for each round
    Sym first_round;
  };

  /// An operand's offset at the start of a strip, and its stride along it.
  struct Line {
    Sym start;
    Sym stride;
    Sym at(const Sym& step) const { return start + step * stride; }
  };

  static std::optional<Line> line_of(const AnchorOperand& operand, Index position, size_t axis,
                                     const Sym& strip, const Sym& length) {
    const Sym step = Sym::variable(kProbe, length);
    position[axis] = strip * length + step;
    const Sym offset = operand.offset_at(position);
    const std::optional<Sym> stride = stride_of(offset, kProbe);
    return stride ? std::optional(Line{offset - *stride * step, *stride}) : std::nullopt;
  }
  Line left_line(const Sym& row, const Sym& strip) const {
    return line_of(left_, extended(batch_, {row, 0}), batch_.size() + 1, strip, depth_.strip)
        .value();
  }
  Line right_line(const Sym& columns, const Sym& strip) const {
    return line_of(right_, extended(batch_, {0, columns}), batch_.size(), strip, depth_.strip)
        .value();
  }

  Depth plan_depth() const {
    const size_t rank = left_.shape.size();
    const Sym& depth = left_.shape.back();
    std::vector<Sym> lengths{depth, 1};
    collect_divisors(left_.offset, static_cast<int>(rank) - 1, lengths);
    collect_divisors(right_.offset, static_cast<int>(rank) - 2, lengths);
    std::ranges::stable_sort(lengths, std::greater(), &Sym::hint);
    Depth plan{1, depth};
    for (const Sym& length : lengths) {
      const std::optional<Sym> strips = divide_exactly(depth, length);
      const Sym strip = Sym::variable(kProbe + 1, strips.value_or(1));
      if (strips && line_of(left_, coordinates(left_.shape), rank - 1, strip, length) &&
          line_of(right_, coordinates(right_.shape), rank - 2, strip, length)) {
        plan = {length, *strips};
        break;
      }
    }
    const int64_t most = knob("KC", 384);
    plan.steps_in_slab = even_part(plan.strip, most, RegisterTile::kUnroll);
    plan.cuts = max(ceil_div(plan.strip, plan.steps_in_slab), 1);
    plan.strips_in_slab = even_part(plan.strips, most / plan.steps_in_slab, 1);
    plan.slabs = plan.cuts * max(ceil_div(plan.strips, plan.strips_in_slab), 1);
    return plan;
  }

  Sym first_strip(const Sym& slab) const {
    return floor_div(slab, depth_.cuts) * depth_.strips_in_slab;
  }
  Sym first_step(const Sym& slab) const { return mod(slab, depth_.cuts) * depth_.steps_in_slab; }

  Prefetch plan_prefetch(const Piece& next, const Sym& tiles, int64_t typical_tiles) {
    Prefetch prefetch;
    for (int column = 0; streams_right_ && column < tiling_.width(); column += kPanelWidth) {
      const Line line = right_line(next.column * tiling_.width() + column, first_strip(next.slab));
      if (line.stride != kPanelWidth || knob("NOPF", 0)) return {};
      prefetch.starts.push_back(b_.let(line.at(first_step(next.slab)), INT64_MAX));
    }
    constexpr int64_t kRoundElements = kPanelWidth * RegisterTile::kUnroll;
    prefetch.step = b_.let(ceil_div(kRoundElements, max(tiles, 1)), kRoundElements + 1);
    prefetch.lines =
        ceil_div(kRoundElements * element_bytes_, kKernelAlignment * typical_tiles).offset();
    return prefetch;
  }

  void run_tile(const Piece& piece, const Sym& row_tile, const Sym& partial,
                const Prefetch& prefetch) {
    const Sym first_row = b_.let(tiling_.first_row(row_tile), left_.shape.end()[-2]);
    const Lanes whole = Lanes::all(tiling_.lanes());
    const auto partial_at = [&](const Sym& row, int vector) {
      return partial + row * tiling_.width() + tiling_.columns_of(0, vector);
    };
    const bool in_registers = depth_.slabs == 1 &&
                              total_cost(nest_) <= knob("INL", kMostInlineCost) &&
                              tiling_.variants() <= kMostInlineVariants;
    tiling_.for_width(piece.column, [&](const std::vector<Lanes>& vectors) {
      const auto finish = [&](const Sym& row, int vector, Reg sum) {
        emit_epilogue(nest_, extended(batch_, {row, tiling_.columns_of(piece.column, vector)}),
                      vectors[vector], sum);
      };
      const auto row_at = [&](const Sym& row) {
        return b_.let(first_row + row, left_.shape.end()[-2]);
      };
      tiling_.for_height(row_tile, [&](int height) {
        const RegisterTile tile(b_, left_.dtype, height, static_cast<int>(vectors.size()),
                                whole.width);
        std::vector<Sym> rows(height);
        for (int row = 0; row < height; ++row) rows[row] = first_row + row;
        b_.branch(less(0, piece.slab), [&] {
          tile.for_each([&](int row, int vector, const Local& sum) {
            sum.set(b_.load(partial_, partial_at(row, vector), whole));
          });
        });
        multiply(tile, piece, rows, vectors, prefetch);
        tile.for_each([&](int row, int vector, const Local& sum) {
          if (in_registers) return finish(rows[row], vector, sum.get());
          b_.store(partial_, partial_at(row, vector), sum.get(), whole);
        });
      });
      if (in_registers) return;
      b_.branch(equal(piece.slab + 1, depth_.slabs), [&] {
        b_.loop(tiling_.rows_in(row_tile), [&](const Sym& row) {
          const Sym at = row_at(row);
          for (int vector = 0; vector < static_cast<int>(vectors.size()); ++vector) {
            finish(at, vector, b_.load(partial_, partial_at(row, vector), whole));
          }
        });
      });
    });
  }

  void multiply(const RegisterTile& tile, const Piece& piece, const std::vector<Sym>& rows,
                const std::vector<Lanes>& vectors, const Prefetch& prefetch) {
    const auto part = [](const Sym& total, int64_t most, const Sym& first) {
      return divide_exactly(total, most) && total.bounds().min > 0 ? Sym(most)
                                                                   : min(most, total - first);
    };
    const Sym begin = first_step(piece.slab);
    const Sym steps =
        b_.let(part(depth_.strip, depth_.steps_in_slab, begin), depth_.steps_in_slab + 1);
    b_.loop(part(depth_.strips, depth_.strips_in_slab, first_strip(piece.slab)), [&](const Sym& i) {
      const Sym strip = b_.let(first_strip(piece.slab) + i, depth_.strips);
      std::vector<Line> left(rows.size());
      std::vector<Line> right(vectors.size());
      for (size_t row = 0; row < rows.size(); ++row) left[row] = left_line(rows[row], strip);
      for (size_t v = 0; v < vectors.size(); ++v) {
        right[v] = right_line(tiling_.columns_of(piece.column, static_cast<int>(v)), strip);
      }
      tile.accumulate(
          steps,
          [&](int row, const Sym& step) {
            return b_.load(memory_of(left_), left[row].at(begin + step));
          },
          [&](int v, const Sym& step) {
            return b_.load(memory_of(right_), right[v].at(begin + step), vectors[v]);
          },
          [&](const Sym& round) {
            const Sym done =
                prefetch.first_round + i * (depth_.steps_in_slab / RegisterTile::kUnroll) + round;
            for (const Sym& start : prefetch.starts) {
              for (int64_t line = 0; line < prefetch.lines; ++line) {
                b_.prefetch(memory_of(right_), start + done * prefetch.step +
                                                   line * kKernelAlignment / element_bytes_);
              }
            }
          });
    });
  }

  const Nest& nest_;
  const AnchorOperand& left_;
  const AnchorOperand& right_;
  int64_t element_bytes_;
  KernelBuilder b_;
  Tiling tiling_;
  Depth depth_;
  bool streams_right_ = false;
  Memory partial_;  // sums that wait for the next slab, or for the epilogue
  Index batch_;
};

}  // namespace

KernelCode matmul_kernel(const Nest& nest, const Target& target) {
  return MatMul(nest, target).run();
}

}  // namespace wootz
