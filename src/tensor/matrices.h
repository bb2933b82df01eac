// Tensors as batches of matrices, or of vectors.
#pragma once

#include "graph/routines.h"
#include "tensor/tensor.h"

namespace wootz::ops {

inline Shape batch_of(Tensor x) { return {x.shape().begin(), x.shape().end() - 2}; }
inline Tensor transposed(Tensor x) { return x.transpose(-2, -1); }
/// `x` broadcast to `batch`, with its last `rank` axes as they are.
Tensor in_batch(Tensor x, const Shape& batch, int rank = 2);
/// The part of each matrix that starts at that row and column.
Tensor block(Tensor x, const Sym& row, const Sym& rows, const Sym& column, const Sym& columns);
/// Cut, or extended with zeros, to those last sizes.
Tensor resized(Tensor x, const Shape& sizes);
/// Each element's neighbour `by` 1 or -1 along `dim`, or 0 at the end.
Tensor shifted(Tensor x, int64_t dim, int by);
/// The same elements, stored by rows.
Tensor stored(Tensor x);

/// Each element's column less its row.
Tensor above_diagonal(Tensor x);
/// With zeros below the diagonal.
Tensor upper_triangle(Tensor x);
/// Matrices with the batch and dtype of `x`.
Tensor identity_like(Tensor x, const Sym& rows, const Sym& columns);
inline Tensor identity_like(Tensor x) { return identity_like(x, x.size(-2), x.size(-1)); }
/// The symmetric matrices that have one triangle of `x`.
Tensor mirrored(Tensor x, bool from_upper);
/// The rows of `x` that `rows` names, for each matrix.
Tensor take_rows(Tensor x, Tensor rows);

/// Rejects anything but matrices of float32 or float64, with sizes that may differ unless `square`.
void require_matrices(Tensor x, bool square);

/// `shape` is that of one item of the batch. The dtype is by default that of the first operand.
Tensor routine(prim::RoutineKind kind, const Tensors& operands, const Shape& shape,
               std::optional<DType> dtype = std::nullopt);

}  // namespace wootz::ops
