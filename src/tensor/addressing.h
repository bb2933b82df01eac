// Reading, writing and joining tensors at positions: what the indexing families share.
#pragma once

#include <functional>
#include <optional>

#include "tensor/tensor.h"

namespace wootz::ops {

/// Elements of a tensor, chosen by index tensors.
struct Selection {
  Shape shape;
  /// Each of `shape`.
  Tensors indices;
  prim::Addressing addressing;

  /// `x[..., index, ...]` along `dim`, as `index_select` has it. `index` may be of any rank.
  static Selection slices(Tensor x, int64_t dim, Tensor index);
  /// One element for each of `index`, as `gather` has it.
  static Selection elements(Tensor x, int64_t dim, Tensor index);
  /// NumPy's advanced indexing. Indices may be masks, and may be negative.
  static Selection advanced(Tensor x, const std::vector<MaybeTensor>& indices);

  Tensor read(Tensor x) const;
  /// `x` with `updates`, which broadcast to `shape`, stored or folded in.
  Tensor write(Tensor x, Tensor updates, std::optional<ScalarOp> combine = std::nullopt) const;
};

inline Tensor take_slices(Tensor x, int64_t dim, Tensor index) {
  return Selection::slices(x, dim, index).read(x);
}
inline Tensor take_elements(Tensor x, int64_t dim, Tensor index) {
  return Selection::elements(x, dim, index).read(x);
}

/// A vector of `bins` sums: each of `weights` is added to the bin that `index` names.
Tensor tally(const Sym& bins, Tensor index, Tensor weights = 1);

/// The coordinates of the elements that are not zero: a vector for each axis. Unless their number
/// is `known`, it is read when the model runs. If it is, they are cut or filled with zeros to it.
Tensors nonzero_coordinates(Tensor x, const std::optional<Sym>& known = std::nullopt);

/// Python's `start:end:step` along an axis of `size`.
struct Slice {
  Slice(const Sym& size, const std::optional<Sym>& first, const std::optional<Sym>& end,
        int64_t step);
  Sym start;
  Sym length;
  int64_t step;
};

/// A position along `dim` that may count from the end. It is checked.
Sym checked_index(Tensor x, int64_t dim, const Sym& index);

/// The view of a diagonal, which becomes the last axis.
Tensor diagonal(Tensor x, int64_t offset, int64_t row_dim, int64_t column_dim);
/// `x` with the elements that `make_view(x)` shows replaced by `updates`, which broadcast to it.
Tensor write_through(Tensor x, const std::function<Tensor(Tensor)>& make_view, Tensor updates);

/// The parts are promoted to one dtype.
Tensor concat(const Tensors& parts, int64_t dim);
Tensor stack(const Tensors& parts, int64_t dim);
/// Pads the last axes, one for each amount. Amounts are not negative.
Tensor pad_last(Tensor x, const Shape& before, const Shape& after, Scalar value);

}  // namespace wootz::ops
