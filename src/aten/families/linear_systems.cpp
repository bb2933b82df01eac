// Inverses, determinants and linear systems, by elimination in float64. Each column is a pass over
// the whole matrix, which suits batches of small matrices and not large ones.
#include <algorithm>
#include <span>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/iteration.h"

namespace wootz::ops {
namespace {

Tensor as_square(Tensor x) {
  require(x.rank() >= 2 && is_floating(x.dtype()), "expected matrices of floats");
  check(x.graph(), equal(x.size(-2), x.size(-1)), "the matrices must be square");
  return x.to(DType::Float64);
}

Shape batch_of(Tensor x) { return {x.shape().begin(), x.shape().end() - 2}; }

Tensor identity_like(Tensor x) {
  const Tensor place = arange(x.graph(), x.size(-1));
  return full_like(x, place.unsqueeze(1) == place);
}

struct Elimination {
  Tensor solution;
  /// A vector for each matrix, whose product is the determinant.
  Tensor pivots;
};

/// Gauss-Jordan elimination with row exchanges. The two have the same batch axes.
Elimination eliminate(Tensor a, Tensor b) {
  const Sym size = a.size(-1);
  const auto step = [](Tensor k, const Tensors& state, const Tensors&) {
    const Tensor row = arange(k.graph(), state[0].size(-2)).unsqueeze(1);
    const auto column_of = [&](Tensor x) { return take_slices(x, -1, k.flatten()); };
    const Tensor largest = where(row < k, -1, abs(column_of(state[0])))
                               .reduce(ReduceOp::ArgMax, {state[0].rank() - 2});
    const Tensor source = where(row == k, largest, where(row == largest, k, row));
    const Tensor all = take_elements(state[0], -2, source.broadcast_to(state[0].shape()));
    const Tensor chosen = take_slices(all, -2, k.flatten());
    const Tensor pivot = column_of(chosen);
    const Tensor scaled = where(pivot == 0, 0, chosen / pivot);
    return Tensors{where(row == k, scaled, all - column_of(all) * scaled),
                   where(row == k, where(largest == k, pivot, -pivot), state[1])};
  };
  Shape column = a.shape();
  column.back() = 1;
  const Tensors last = iterate(
      a.number(size), {concat({a, b}, -1), full(a.graph(), a.dtype(), column, 1)}, {}, step);
  return {last[0].slice(-1, size, b.size(-1)), last[1].select(-1, 0)};
}

Tensor solve_columns(Tensor a, Tensor b) {
  check(a.graph(), equal(a.size(-1), b.size(-2)), "the right side must have {} rows", a.size(-1));
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  const auto batched = [&](Tensor x) {
    Shape shape = batch;
    shape.insert(shape.end(), {x.size(-2), x.size(-1)});
    return x.broadcast_to(shape);
  };
  const Elimination result = eliminate(batched(a), batched(b));
  check_everywhere(result.pivots != 0, "a matrix is singular");
  return result.solution;
}

Tensor solve(Tensor a, Tensor b, bool left) {
  const Tensor square = as_square(a);
  const Tensor side = b.to(DType::Float64);
  if (b.rank() == 1 || b.shape() == Shape(a.shape().begin(), a.shape().end() - 1))
    return solve_columns(square, side.unsqueeze(-1)).select(-1, 0).to(a.dtype());
  if (left) return solve_columns(square, side).to(a.dtype());
  return solve_columns(square.transpose(-2, -1), side.transpose(-2, -1))
      .transpose(-2, -1)
      .to(a.dtype());
}

Tensor inverse(Tensor x) {
  const Tensor square = as_square(x);
  return solve_columns(square, identity_like(square)).to(x.dtype());
}

Tensor pivots_of(Tensor x) {
  const Tensor square = as_square(x);
  return eliminate(square, square.slice(-1, 0, 0)).pivots;
}

Tensor fold_last(ReduceOp op, Tensor x, DType dtype) {
  return x.reduce(op, {x.rank() - 1}).select(-1, 0).to(dtype);
}

Tensors sign_and_log_determinant(Tensor x) {
  const Tensor pivots = pivots_of(x);
  const Tensor signs = (pivots > 0).to(DType::Int32) - (pivots < 0).to(DType::Int32);
  return {fold_last(ReduceOp::Product, signs, x.dtype()),
          fold_last(ReduceOp::Sum, log(abs(pivots)), x.dtype())};
}

Tensor log_determinant(Tensor x) {
  const Tensors parts = sign_and_log_determinant(x);
  return where(parts[0] < 0, kNaN, parts[1]);
}

/// Reads only the lower triangle, or the upper.
Tensor cholesky(Tensor x, bool upper) {
  if (upper) return cholesky(x.transpose(-2, -1), false).transpose(-2, -1);
  const auto step = [](Tensor k, const Tensors& state, const Tensors&) {
    const Tensor place = arange(k.graph(), state[0].size(-1));
    const Tensor column = take_slices(state[0], -1, k.flatten());
    const Tensor factor =
        where(place.unsqueeze(1) < k, 0, column / sqrt(take_slices(column, -2, k.flatten())));
    return Tensors{where(place == k, factor, state[0] - factor * factor.transpose(-2, -1))};
  };
  const Tensor lower = iterate(x.number(x.size(-1)), {as_square(x)}, {}, step)[0];
  check_everywhere(diagonal(lower, 0, -2, -1) > 0, "a matrix is not positive definite");
  return lower.to(x.dtype());
}

Tensor tensor_inverse(Tensor x, int64_t leading) {
  require(leading > 0 && leading <= x.rank(), "ind must lie between 1 and the rank");
  Shape shape = x.shape();
  const Sym rows = element_count(std::span(shape).first(leading));
  std::ranges::rotate(shape, shape.begin() + leading);
  return inverse(x.reshape({rows, rows})).reshape(shape);
}

Tensor matrix_power(Tensor x, int64_t exponent) {
  require(x.rank() >= 2, "expected matrices");
  MaybeTensor result;
  Tensor square = exponent < 0 ? inverse(x) : x;
  for (int64_t rest = exponent; rest != 0; rest /= 2, square = matmul(square, square)) {
    if (rest % 2 != 0) result = result ? matmul(*result, square) : square;
  }
  return result ? *result : identity_like(x);
}

/// Taylor's series of the matrix, halved until its norm is at most 1, and then squared as often.
Tensor matrix_exp(Tensor x) {
  constexpr int kTerms = 18;
  const Tensor square = as_square(x);
  const Tensor norm = abs(square).sum({x.rank() - 1}).reduce(ReduceOp::Max, {x.rank() - 2});
  const Tensor halvings =
      where((norm > 1) & (norm < kInfinity), apply(ScalarOp::Ceil, apply(ScalarOp::Log2, norm)), 0);
  const Tensors series = iterate(
      x.number(kTerms), {identity_like(square)}, {square * apply(ScalarOp::Exp2, -halvings)},
      [](Tensor k, const Tensors& sum, const Tensors& small) {
        return Tensors{identity_like(sum[0]) + matmul(small[0], sum[0]) / (kTerms - k)};
      });
  const Tensor most = halvings.to(DType::Int64).flatten().reduce(ReduceOp::Max, {0});
  return iterate(most, series, {halvings},
                 [](Tensor k, const Tensors& y, const Tensors& count) {
                   return Tensors{where(k < count[0], matmul(y[0], y[0]), y[0])};
                 })[0]
      .to(x.dtype());
}

}  // namespace

void declare_linear_systems(Family& ops) {
  constexpr auto kSquare = "t(2, 4, 4)";
  ops.add("linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor", solve,
          "t(2, 4, 4), t(4, 3); t(4, 4), t(4); t(4, 4), t(2, 3, 4), left=False");
  ops.add("linalg_inv(Tensor A) -> Tensor", inverse, kSquare);
  ops.add("inverse(Tensor self) -> Tensor", inverse, kSquare);
  ops.add("linalg_tensorinv(Tensor self, int ind=2) -> Tensor", tensor_inverse, "t(2, 2, 4)");
  const auto determinant = [](Tensor x) {
    return fold_last(ReduceOp::Product, pivots_of(x), x.dtype());
  };
  ops.add("linalg_det(Tensor A) -> Tensor", determinant, "t(2, 4, 4); t(3, 3) * 0; t(0, 0)");
  ops.add("det(Tensor self) -> Tensor", determinant, kSquare);
  ops.add("linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)", sign_and_log_determinant,
          kSquare);
  ops.add("logdet(Tensor self) -> Tensor", log_determinant, "t(5, 3, 3)");
  ops.add("linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor", cholesky,
          "t(2, 4, 4) + torch.eye(4, dtype=int64) * 20; t(3, 3) + torch.eye(3, dtype=int64) * 20, "
          "upper=True");
  ops.add("linalg_matrix_power(Tensor self, int n) -> Tensor", Compute::Widened, matrix_power,
          "t(2, 3, 3), 3; t(3, 3), 0; t(3, 3), -1");
  for (const char* name : {"linalg_matrix_exp", "matrix_exp"})
    ops.add(format("{}(Tensor self) -> Tensor", name), matrix_exp, "t(2, 3, 3, low=-1, high=1)");
}

}  // namespace wootz::ops
