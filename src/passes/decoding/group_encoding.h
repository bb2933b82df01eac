// Weights as the words and scales of graph/quantized_groups.h, and back. It is ordinary graph,
// which runs once with the other constants.
#pragma once

#include "tensor/tensor.h"

namespace wootz {

struct GroupEncoding {
  int bits = 8;
  // Vectors along the depth. What is rounded is (weight - shift) / factor.
  ops::MaybeTensor shift;
  ops::MaybeTensor factor;
  /// How much an error at each place matters. With it, each group's scale is searched for.
  ops::MaybeTensor importance;
};

struct GroupedWeights {
  ops::Tensor words;
  ops::Tensor scales;
};

/// `matrices` are float32 [experts, depth, columns].
GroupedWeights encode_groups(ops::Tensor matrices, const GroupEncoding& encoding);

/// What `gather`, a lookup of rows in a table of `shape`, gives for a table that was encoded with 8
/// bits, as one matrix with a column for each row. The shift and the factor are left to the caller.
ops::Tensor look_up_groups(const GroupedWeights& table, const Shape& shape, Value gather,
                           Value indices);

}  // namespace wootz
