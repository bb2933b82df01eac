#pragma once

#include <optional>

#include "tensor/tensor.h"

namespace wootz {

/// Matrices of (code - zero) * scale, in groups along the depth.
struct Int4Weights {
  /// From 0 to 15, in the shape of the matrices.
  ops::Tensor codes;
  /// [batch..., groups, 1, columns]
  ops::Tensor scales;
  /// As the scales. Nothing if all are kCentralNibble.
  ops::MaybeTensor zeros;
};

/// The parts of constant matrices that a model expands from integers of up to 4 bits, if each group
/// of Packing::CentredNibbles has one scale and one zero point.
std::optional<Int4Weights> as_int4_weights(ops::Tensor matrices);

}  // namespace wootz
