// The arithmetic that turns float32 tensors into codes, scales and words. It is ordinary graph, so
// for a weight it runs once, with the other constants. Matrices are [batch..., depth, columns].
#pragma once

#include "passes/precision/int4_weights.h"
#include "tensor/tensor.h"

namespace wootz::encodings {

using ops::Tensor;

/// An element is about (code - zero_point) * scale. The last two broadcast.
struct Quantized {
  Tensor codes;
  Tensor scale;
  Tensor zero_point = 0;
};

/// With zeros at the end of `dim`, up to a multiple.
Tensor padded(Tensor x, int64_t dim, int multiple);

/// int8, with a scale for each column. With `small_pairs` it suits Packing::SmallBytes.
Quantized in_bytes(Tensor matrix, bool small_pairs);
/// uint8, with a scale and a zero point for each place along the axes that are not listed.
Quantized in_unsigned_bytes(Tensor x, const ops::Axes& axes);

/// The words of int8 or bfloat16 elements.
Tensor in_words(Tensor matrix);
/// The words of Packing::Nibbles.
Tensor in_nibbles(Tensor matrix);
/// The words of Packing::OffsetNibbles if there are zero points, or else of CentredNibbles.
Tensor in_nibbles(const Int4Weights& weights);
/// The words of Packing::Float4s, for a matrix of which each group is float4 numbers times a scale.
Tensor in_float4s(Tensor matrix);

/// A matrix is mean + spread * rest, with one mean and spread for each step of the depth.
struct Standardized {
  Tensor mean;
  Tensor spread;
  Tensor rest;
};

/// A language model's head has steps whose weights are all but equal and whose inputs are huge.
/// Codes of the weights as they are would lose the differences, and add noise to every logit.
Standardized standardize(Tensor matrix);

}  // namespace wootz::encodings
