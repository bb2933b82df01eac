// Random products, convolutions and attentions, for the tests of every target's templates.
#pragma once

#include <optional>

#include "compiler/checked_graph.h"

namespace wootz {

class TemplateCase : public CheckedGraph {
 public:
  /// With `narrow`, the factors are float32 that passed through that type.
  TemplateCase(unsigned seed, const std::vector<int64_t>& sizes,
               std::optional<DType> narrow = std::nullopt);

  /// The sizes are the batch, the rows, the depth and the columns.
  Value random_matmul();
  /// The sizes are the batch, and how far up to three axes exceed the window.
  Value random_convolution(bool depthwise);
  /// The sizes are the heads, the queries, the keys, and the widths of a key and of a value.
  Value random_attention(bool one_query = false);
  Value with_epilogue(Value x);

 private:
  /// Fixed or symbolic.
  Sym size(int id) { return pick(0, 2) == 0 ? symbol(id) : sizes_[id]; }
  /// An input or a weight, which may be transposed.
  Value operand(Shape shape);
  Value factor(const Shape& shape);

  std::vector<int64_t> sizes_;
  std::optional<DType> narrow_;
  DType dtype_;
};

/// Each from 0 or 1 to its limit, favouring the small.
std::vector<int64_t> random_sizes(unsigned seed, const std::vector<int>& limits);

}  // namespace wootz
