// Chooses the order in which each value's axes would lie in memory.
//
// A convolution gives channels-last, and most other values follow their largest operand, so a
// layout carries through a network with no copies between its layers.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace wootz {

/// Dense strides for each node. With `follow_operands` false, all are row-major; so are those of
/// values that the outside sees.
std::vector<std::vector<Sym>> choose_strides(const Graph& graph, bool follow_operands = true);

/// An order lists the axes from the outermost in memory to the innermost.
std::vector<int> row_major(size_t rank);
std::vector<Sym> strides_in_order(const Shape& shape, const std::vector<int>& order);

/// Where each element of `x` lies under such `strides`, looking through a view.
Sym offset_in_memory(Value x, const std::vector<std::vector<Sym>>& strides);

/// How far `offset` moves, at typical sizes, when a variable goes from 0 to 1.
int64_t typical_step(const Sym& offset, int variable);

struct MatrixStrides {
  Sym of_rows;
  Sym of_columns;
};
/// The strides along the last two of `rank` axes, if both are fixed and one of them is 1.
std::optional<MatrixStrides> plain_strides(const Sym& offset, int rank);

/// The axes of `shape` from the outermost to the innermost, as `offset` walks through memory.
std::vector<int> axis_order(const Sym& offset, const Shape& shape);

}  // namespace wootz
