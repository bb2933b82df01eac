// A product with a 2:4 right factor (see graph/sparse.h), for the few rows at which the time goes
// into reading that factor. A task is one panel, with its columns along the lanes.
//
// Each lane needs another element of the left row. An element's position leaves three to choose
// from, so each of its two bits is shifted into the sign and steers one blend.
#include <algorithm>
#include <array>

#include "graph/sparse.h"
#include "kernel/conversions.h"
#include "schedule/cpu/templates.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {
namespace {

constexpr int kGroup = SemiStructured::kGroup;
constexpr int kPanel = SemiStructured::kPanelWidth;
constexpr int kGroupsInWord = SemiStructured::kDepthOfWord / kGroup;
/// More rows would not fit in 16 registers beside a group's masks.
constexpr int64_t kMostRows = 4;
constexpr int kWordsAhead = 4;

class SemiStructuredMatMul {
 public:
  SemiStructuredMatMul(const Nest& nest, const CpuTarget& target)
      : nest_(nest),
        left_(nest.anchor->operands[0]),
        elements_(nest.anchor->operands[1]),
        positions_(nest.anchor->operands[2]),
        dtype_(is_half(left_.dtype) ? DType::Float32 : left_.dtype),
        rows_(left_.shape.end()[-2]),
        columns_(nest.axes.back().extent),
        groups_(left_.shape.back().offset() / kGroup),
        b_(target),
        lanes_(Lanes::all(b_.lanes_for(dtype_))) {}

  KernelCode run() {
    Shape tasks(left_.shape.begin(), left_.shape.end() - 2);
    tasks.push_back(ceil_div(columns_, kPanel));
    const Sym cycles = 8 + rows_ * (kPanel / lanes_.width) * (4 * groups_ + total_cost(nest_));
    b_.for_each_task(element_count(tasks), cycles, [&](const Sym& task) {
      batch_ = b_.let_position(task, tasks);
      const Sym panel = batch_.back();
      batch_.pop_back();
      const Sym tiles = floor_div(rows_, kMostRows);
      const Sym rest = mod(rows_, kMostRows);
      b_.loop(tiles, [&](const Sym& tile) { run_rows(panel, tile * kMostRows, kMostRows); });
      if (!rest.is_constant()) {
        b_.loop(rest, [&](const Sym& i) { run_rows(panel, tiles * kMostRows + i, 1); });
      } else if (rest != 0) {
        run_rows(panel, tiles * kMostRows, static_cast<int>(rest.offset()));
      }
    });
    return b_.finish();
  }

 private:
  struct Tile {
    Sym first_row;
    Sym first_column;
    int vectors = 1;
    /// A lone row sums a group's two elements apart, so that their latencies overlap.
    int chains = 1;
    RegisterTile sums;
  };

  Sym columns_of(const Tile& tile, int vector) const {
    return tile.first_column + vector * lanes_.width + lanes_.number();
  }

  void run_rows(const Sym& panel, const Sym& first_row, int height) {
    const int in_panel = kPanel / lanes_.width;
    const int chains = height == 1 ? 2 : 1;
    const int vectors = std::min(chains, in_panel);
    b_.loop(in_panel / vectors, [&](const Sym& part) {
      const Tile tile{first_row, panel * kPanel + part * vectors * lanes_.width, vectors, chains,
                      RegisterTile(b_, dtype_, height, vectors * chains, lanes_.width)};
      const int64_t words = groups_ / kGroupsInWord;
      b_.loop(words, [&](const Sym& word) { add_word(tile, word, kGroupsInWord); });
      if (const auto rest = static_cast<int>(groups_ % kGroupsInWord); rest > 0)
        add_word(tile, words, rest);
      for (int row = 0; row < height; ++row) {
        for (int vector = 0; vector < vectors; ++vector) finish(tile, row, vector);
      }
    });
  }

  /// Adds the first `groups` groups that a word of positions describes.
  void add_word(const Tile& tile, const Sym& word, int groups) {
    std::vector<Reg> words(tile.vectors);
    prefetch(tile, positions_, word, kWordsAhead);
    for (int v = 0; v < tile.vectors; ++v) words[v] = load(positions_, word, columns_of(tile, v));
    for (int group = 0; group < groups; ++group) {
      const Sym number = word * kGroupsInWord + group;
      for (const int which : {0, 1})
        prefetch(tile, elements_, 2 * number + which,
                 kWordsAhead * SemiStructured::kElementsInWord);
      for (int v = 0; v < tile.vectors; ++v) {
        for (const int which : {0, 1}) {
          const Reg element =
              cast(load(elements_, 2 * number + which, columns_of(tile, v)), dtype_);
          const int bit = (2 * group + which) * SemiStructured::kPositionBits;
          const Reg is_odd = (words[v] << (31 - bit)) < words[v].like(0);
          const Reg is_high = (words[v] << (30 - bit)) < words[v].like(0);
          for (int row = 0; row < tile.sums.rows(); ++row) {
            const auto x = [&](int position) {
              const Index at = extended(batch_, {tile.first_row + row, number * kGroup + position});
              return cast(b_.load(memory_of(left_), left_.offset_at(at)), dtype_);
            };
            const std::array from{x(which), x(which + 1), x(which + 2)};
            const Reg partner = which == 0
                                    ? select(is_high, from[2], select(is_odd, from[1], from[0]))
                                    : select(is_high, select(is_odd, from[2], from[1]), from[0]);
            const Local& sum = tile.sums.sum(row, v * tile.chains + which % tile.chains);
            sum.set(fma(partner, element, sum.get()));
          }
        }
      }
    }
  }

  /// A panel is read in order. With narrower vectors, the hardware fetches that better by itself.
  void prefetch(const Tile& tile, const AnchorOperand& panels, const Sym& row, int rows_ahead) {
    if (lanes_.width < kPanel) return;
    const Sym offset = panels.offset_at(extended(batch_, {row, tile.first_column}));
    b_.prefetch(memory_of(panels), offset + rows_ahead * kPanel);
  }

  Reg load(const AnchorOperand& panels, const Sym& row, const Sym& columns) {
    return b_.load(memory_of(panels), panels.offset_at(extended(batch_, {row, columns})), lanes_);
  }

  void finish(const Tile& tile, int row, int vector) {
    Reg sum = tile.sums.sum(row, vector * tile.chains).get();
    if (tile.chains == 2) sum = sum + tile.sums.sum(row, 2 * vector + 1).get();
    const Sym columns = columns_of(tile, vector);
    const Sym active = divide_exactly(columns_, kPanel)
                           ? lanes_.active
                           : min(columns_ - (columns - lanes_.number()), lanes_.width);
    b_.branch(less(0, active), [&] {
      emit_epilogue(nest_, extended(batch_, {tile.first_row + row, columns}),
                    {lanes_.width, active}, sum);
    });
  }

  const Nest& nest_;
  const AnchorOperand& left_;
  const AnchorOperand& elements_;
  const AnchorOperand& positions_;
  DType dtype_;
  Sym rows_;
  Sym columns_;
  int64_t groups_;
  KernelBuilder b_;
  Lanes lanes_;
  Index batch_;
};

}  // namespace

KernelCode semi_structured_matmul_kernel(const Nest& nest, const CpuTarget& target) {
  return SemiStructuredMatMul(nest, target).run();
}

}  // namespace wootz
