// A matmul of floats in which each block of rows reads only its own expert's matrix.
#include "kernel/conversions.h"
#include "schedule/cpu/matmul/row_blocks.h"
#include "schedule/cpu/templates.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {

KernelCode expert_matmul_kernel(const Nest& nest, const CpuTarget& target) {
  const AnchorOperand& left = nest.anchor->operands[0];
  const AnchorOperand& right = nest.anchor->operands[1];
  const Sym& depth = left.shape[1];
  KernelBuilder b(target);
  // The shape of a tile follows from the most rows that a block can have.
  const auto tiling_of = [&](const Sym& rows) {
    return Tiling(b, rows, right.shape[2], DType::Float32);
  };
  const Tiling any = tiling_of(Sym::variable(0, kMostRowsInBlock + 1));
  const WaitingTiles waiting(b, any, DType::Float32, 1);

  const auto run = [&](const RowBlock& block) {
    const Tiling tiling = tiling_of(block.rows);
    tiling.for_width(block.column, [&](const std::vector<Lanes>& vectors) {
      const int width = static_cast<int>(vectors.size());
      b.loop(tiling.row_tiles(), [&](const Sym& row_tile) {
        const Sym first = b.let(block.first_row + tiling.first_row(row_tile), left.shape[0]);
        tiling.for_height(row_tile, [&](int height) {
          const RegisterTile tile(b, DType::Float32, height, width, tiling.lanes());
          tile.accumulate(
              depth,
              [&](int row, const Sym& k) {
                return b.load(memory_of(left), left.offset_at({first + row, k}));
              },
              [&](int v, const Sym& k) {
                const Index at{block.expert, k, tiling.columns_of(block.column, v)};
                return cast(b.load(memory_of(right), right.offset_at(at), vectors[v]),
                            DType::Float32);
              });
          waiting.store(0, tile);
        });
        waiting.for_each(0, tiling.rows_in(row_tile), width, [&](const Sym& row, int v, Reg sum) {
          const Index at{b.let(first + row, left.shape[0]), tiling.columns_of(block.column, v)};
          emit_epilogue(nest, at, vectors[v], sum);
        });
      });
    });
  };
  for_each_row_block(b, left.shape[0], &nest.anchor->operands[2], right.shape[0],
                     any.column_tiles(), depth * (any.width() / any.lanes()), run);
  return b.finish();
}

}  // namespace wootz
