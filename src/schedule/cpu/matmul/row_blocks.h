// The tasks of a matmul whose rows may each take another expert's matrix.
#pragma once

#include <functional>

#include "kernel/kernel_builder.h"
#include "nest/nest.h"

namespace wootz {

inline constexpr int64_t kMostRowsInBlock = 64;

/// Neighbouring rows that take one matrix, and one column of its tiles.
struct RowBlock {
  Sym first_row;
  Sym rows;
  Sym expert;
  Sym column;
};

/// `experts` names each row's matrix among `matrices`, or is null if there is only one. A task
/// takes `row_cycles` for each of its rows.
void for_each_row_block(KernelBuilder& b, const Sym& rows, const AnchorOperand* experts,
                        const Sym& matrices, const Sym& columns, const Sym& row_cycles,
                        const std::function<void(const RowBlock&)>& body);

}  // namespace wootz
