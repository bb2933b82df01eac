// Norms of vectors and matrices, and distances between vectors.
#include <cmath>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/matrices.h"
#include "tensor/spectra.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

using MaybeDType = std::optional<DType>;
using MaybeOrder = std::optional<double>;

Tensor norm(Tensor x, MaybeOrder order, const Ints& dims, bool keepdim, MaybeDType dtype) {
  x = x.to(dtype.value_or(x.dtype()));
  const Axes axes = reduced_axes(x, dims);
  return vector_norm(x.widened(), order.value_or(2), axes)
      .to(x.dtype())
      .squeeze(keepdim ? Axes() : axes);
}

/// Folds the singular values of the matrices along `dims`.
Tensor spectral_norm(Tensor x, ReduceOp op, const Ints& dims, bool keepdim, MaybeDType dtype) {
  const Axes axes = axes_of(x, dims.empty() ? Ints{0, 1} : dims);
  require(axes.size() == 2, "two dims are needed");
  x = x.to(dtype.value_or(x.dtype()));
  const Tensor matrices = x.move_axis(axes[1], -1).move_axis(axes[0], -2);
  require_matrices(matrices, false);
  const Tensor folded = singular_values(matrices).reduce(op, {x.rank() - 2}).select(-1, 0);
  const Tensor result = op == ReduceOp::Max ? maximum(folded, 0) : folded;
  return keepdim ? result.unsqueeze(axes[0]).unsqueeze(axes[1]) : result;
}

/// For other orders than 2, the greatest or least sum of magnitudes in a column, or in a row.
Tensor matrix_norm(Tensor x, double order, const Ints& dims, bool keepdim, MaybeDType dtype) {
  const Axes axes = axes_of(x, dims);
  require(axes.size() == 2, "two dims are needed");
  if (std::abs(order) == 2)
    return spectral_norm(x, order > 0 ? ReduceOp::Max : ReduceOp::Min, dims, keepdim, dtype);
  const bool is_of_rows = std::isinf(order);
  require(is_of_rows || std::abs(order) == 1, "{} is no order of a matrix's norm", order);
  x = x.to(dtype.value_or(x.dtype()));
  const Tensor sums = abs(x).sum({x.axis(dims[is_of_rows ? 1 : 0])});
  return (order > 0 ? maximum(sums.reduce(ReduceOp::Max, axes), 0)
                    : sums.reduce(ReduceOp::Min, axes))
      .squeeze(keepdim ? Axes() : axes);
}

Tensor named_norm(Tensor x, std::string_view name, const Ints& dims, bool keepdim,
                  MaybeDType dtype) {
  if (name == "nuc") return spectral_norm(x, ReduceOp::Sum, dims, keepdim, dtype);
  require(name == "fro", "'{}' is no norm", name);
  return norm(x, 2, dims, keepdim, dtype);
}

Tensor linalg_norm(Tensor x, MaybeOrder order, const Ints& dims, bool keepdim, MaybeDType dtype) {
  if (!order || reduced_axes(x, dims).size() != 2) return norm(x, order, dims, keepdim, dtype);
  return matrix_norm(x, *order, dims.empty() ? Ints{0, 1} : dims, keepdim, dtype);
}

Tensor renorm(Tensor x, double order, int64_t dim, double most) {
  Axes axes = axis_range(0, x.rank());
  std::erase(axes, x.axis(dim));
  const Tensor size = vector_norm(x, order, axes);
  return x * where(size > most, most / (size + 1e-7), 1);
}

Tensor distance(Tensor difference, double order, bool keepdim) {
  const Axes last = axes_of(difference, {-1});
  return vector_norm(difference, order, last).squeeze(keepdim ? Axes() : last);
}

/// Like eager, it takes long Euclidean distances from products, unless `mode` is 2 or they are few.
Tensor cdist(Tensor a, Tensor b, double order, std::optional<int64_t> mode) {
  constexpr int64_t kLongestByDifferences = 16;
  constexpr int64_t kMostRowsByDifferences = 25;
  require(a.rank() >= 2 && b.rank() >= 2, "expected matrices");
  if (a.size(-1).hint() > kLongestByDifferences) {
    if (order != 2 || mode == 2 || max(a.size(-2), b.size(-2)).hint() <= kMostRowsByDifferences)
      return distance(a.unsqueeze(-2) - b.unsqueeze(-3), order, false);
    const Tensor squares = sum_last(a * a).unsqueeze(-1) + sum_last(b * b).unsqueeze(-2);
    return sqrt(maximum(squares - 2 * matmul(a, transposed(b)), 0));
  }
  // Short ones fill the vectors across the rows of `b`.
  return distance(a.unsqueeze(-2) - transposed(stored(transposed(b))).unsqueeze(-3), order, false);
}

/// The gradient of `lengths`, the norms of `difference` along its last axis.
Tensor distance_backward(Tensor gradient, Tensor difference, double order, Tensor lengths) {
  if (order == 0) return full_like(difference, 0);
  gradient = gradient.unsqueeze(-1);
  lengths = lengths.unsqueeze(-1);
  if (order == 2) return difference * where(lengths == 0, 0, gradient / lengths);
  const Tensor size = abs(difference);
  const Tensor slope =
      order == kInfinity ? (size == lengths).to(size.dtype()) : power(size / lengths, order - 1);
  return where(difference == 0, 0, copy_sign(slope, difference) * gradient);
}

Tensor cdist_backward(Tensor gradient, Tensor a, Tensor b, double order, Tensor lengths) {
  if (lengths.numel() * a.size(-1) == 0) return full_like(a, 0);  // Eager does not broadcast it.
  const Tensor terms =
      distance_backward(gradient, a.unsqueeze(-2) - b.unsqueeze(-3), order, lengths);
  return sum_last(terms.transpose(-2, -1));
}

/// Each pair of the rows of `x` once: the earlier rows, and the later.
Tensors row_pairs(Tensor x) {
  require(x.rank() == 2, "the input must be a matrix");
  const Sym rows = x.size(0);
  const Tensor row = arange(x.graph(), rows);
  return nonzero_coordinates(row.unsqueeze(1) < row, floor_div(rows * (rows - 1), 2));
}

Tensor pdist(Tensor x, double order) {
  const Tensors pairs = row_pairs(x);
  return distance(take_slices(x, 0, pairs[0]) - take_slices(x, 0, pairs[1]), order, false);
}

/// The symmetric matrix that has an element of `pairs` for each two of its `rows`.
Tensor square_form(Tensor pairs, const Sym& rows) {
  const Tensor row = arange(pairs.graph(), rows);
  const Tensor earlier = minimum(row.unsqueeze(1), row);
  const Tensor later = maximum(row.unsqueeze(1), row);
  const Tensor place = earlier * (pairs.number(2 * rows - 3) - earlier) / 2 + later;
  return stored(take_slices(pad_last(pairs, {1}, {0}, 0), 0, where(earlier == later, 0, place)));
}

Tensor pdist_backward(Tensor gradient, Tensor x, double order, Tensor lengths) {
  require(x.rank() == 2, "the input must be a matrix");
  return cdist_backward(square_form(gradient, x.size(0)), x, x, order,
                        square_form(lengths, x.size(0)));
}

}  // namespace

void declare_norms(Family& ops) {
  using enum Compute;
  ops.all_with(Trait::Reduction, Trait::AlongDims);
  constexpr auto kRest = "bool keepdim=False, *, ScalarType? dtype=None) -> Tensor";
  ops.add(format("linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, {}", kRest), norm,
          "; ord=1, dim=[1]; ord=inf, dim=[0]; ord=-inf; ord=0; ord=3, dim=[0], keepdim=True")
      .with(Complex::OfMagnitudes);
  ops.add(format("linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, {}", kRest),
          linalg_norm, "; ord=1, dim=[1]; ord=-1");
  ops.add(format("linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, {}", kRest),
          named_norm, "ord='fro'; ord='nuc'");
  ops.add(format("linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2,-1], {}", kRest),
          matrix_norm, "ord=1; t(2, 3, 4), inf, [2, 0], True; t(2, 3, 4), 2, [2, 0], True; ord=-2");
  ops.add(
      format("linalg_matrix_norm.str_ord(Tensor self, str ord='fro', int[] dim=[-2,-1], {}", kRest),
      named_norm);
  ops.add("norm.Scalar(Tensor self, Scalar p=2) -> Tensor",
          [](Tensor x, double order) { return norm(x, order, {}, false, {}); })
      .with(Complex::OfMagnitudes);
  ops.add(
         "norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor",
         [](Tensor x, MaybeOrder order, const Ints& dims, bool keepdim) {
           return norm(x, order, dims, keepdim, std::nullopt);
         },
         "p=2, dim=[1]")
      .with(Complex::OfMagnitudes);
  ops.add("nuclear_norm(Tensor self, bool keepdim=False) -> Tensor",
          [](Tensor x, bool keepdim) { return spectral_norm(x, ReduceOp::Sum, {}, keepdim, {}); })
      .without(Trait::Reduction)
      .without(Trait::AlongDims);
  ops.add(
      "nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False) -> Tensor",
      [](Tensor x, const Ints& dims, bool keepdim) {
        return spectral_norm(x, ReduceOp::Sum, dims, keepdim, {});
      },
      "t(2, 3, 4), [0, 2]");
  ops.add(
      "frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
      [](Tensor x, const Ints& dims, bool keepdim) { return norm(x, 2, dims, keepdim, {}); },
      "dim=[0, 1]");
  ops.add("renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", Widened, renorm,
          "maxnorm=4");

  ops.add("dist(Tensor self, Tensor other, Scalar p=2) -> Tensor", Floating,
          [](Tensor a, Tensor b, double order) { return norm(a - b, order, {}, false, {}); });
  ops.add(
      "pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False) -> "
      "Tensor",
      [](Tensor a, Tensor b, double order, double eps, bool keepdim) {
        const Tensor difference = a - b + eps;
        return distance(difference.widened(), order, keepdim).to(difference.dtype());
      });
  ops.add("cdist(Tensor x1, Tensor x2, float p=2, int? compute_mode=None) -> Tensor", Floating,
          cdist, "t(2, 3, 5), t(4, 5); t(3, 5), t(4, 5), 1.0; t(30, 19), t(4, 19)");
  ops.add("_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor", Floating,
          cdist, "t(3, 5), t(4, 5), 3.0, None");
  ops.add("_cdist_backward(Tensor grad, Tensor x1, Tensor x2, float p, Tensor cdist) -> Tensor",
          Floating, cdist_backward,
          "t(3, 4), t(3, 5), t(4, 5), 3.0, t(3, 4, low=1); t(0, 3, 4), t(1, 3, 5) / 1, t(0, 4, 5), "
          "2.0, t(0, 3, 4)");
  for (const char* name : {"pdist", "_pdist_forward"}) {
    ops.add(format("{}(Tensor self, float p=2) -> Tensor", name), Floating, pdist,
            "t(5, 3); t(4, 3), 1.0; t(4, 3), inf");
  }
  ops.add("_pdist_backward(Tensor grad, Tensor self, float p, Tensor pdist) -> Tensor", Floating,
          pdist_backward, "t(6), t(4, 3), 2.0, t(6, low=1)");
}

}  // namespace wootz::ops
