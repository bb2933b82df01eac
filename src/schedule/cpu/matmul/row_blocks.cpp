#include "schedule/cpu/matmul/row_blocks.h"

#include "schedule/register_tile.h"

namespace wootz {
namespace {

/// Fetching a weight takes as long as multiplying this many rows by it.
constexpr int64_t kRowsOfAFetch = 4;

}  // namespace

void for_each_row_block(KernelBuilder& b, const Sym& rows, const AnchorOperand* experts,
                        const Sym& matrices, const Sym& columns, const Sym& row_cycles,
                        const std::function<void(const RowBlock&)>& body) {
  const auto for_each_column = [&](RowBlock block, const Sym& first, const Sym& count) {
    b.loop(count, [&](const Sym& i) {
      block.column = b.let(first + i, columns);
      body(block);
    });
  };
  if (experts == nullptr) {
    const Sym cycles = row_cycles * (min(rows, kMostRowsInBlock) + kRowsOfAFetch);
    return b.for_each_run(ceil_div(rows, kMostRowsInBlock), columns, cycles,
                          [&](const Sym& block, const Sym& first, const Sym& count) {
                            const Sym row = b.let(block * kMostRowsInBlock, rows);
                            const Sym height =
                                b.let(min(rows - row, kMostRowsInBlock), kMostRowsInBlock + 1);
                            for_each_column({row, height, 0}, first, count);
                          });
  }

  // Each row has tasks, but only a block's first row does any work.
  const auto expert_of = [&](const Sym& row) {
    return b.load(memory_of(*experts), experts->offset_at({row}));
  };
  const auto run = [&](const Sym& row, const Sym& first, const Sym& count) {
    const Reg own = expert_of(row);
    const Sym place = mod(row, kMostRowsInBlock);
    b.branch(b.condition(equal(place, 0)) | !equal(own, expert_of(max(row - 1, 0))), [&] {
      const Local height = b.local(b.index(0), 1);
      b.loop(min(kMostRowsInBlock - place, rows - row), [&](const Sym& i) {
        const Reg goes_on = equal(height.get(), b.index(i)) & equal(own, expert_of(row + i));
        height.set(select(goes_on, b.index(i + 1), height.get()));
      });
      const Sym length = b.bind(height.get(), kMostRowsInBlock + 1);
      for_each_column({row, length, b.bind_clamped(own, matrices)}, first, count);
    });
  };
  b.for_each_run(rows, columns, row_cycles * kRowsOfAFetch, run);
}

}  // namespace wootz
