// Inverses, determinants and linear systems, and the triangular factorisations behind them.
#include <algorithm>
#include <span>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/complex.h"
#include "tensor/factorizations.h"
#include "tensor/matrices.h"

namespace wootz::ops {
namespace {

constexpr std::string_view kSingular = "a matrix is singular";
constexpr std::string_view kIndefinite = "a matrix is not positive definite";

Tensor main_diagonal(Tensor x) { return diagonal(x, 0, -2, -1); }

/// LAPACK's `info`: for each matrix, the first place that `fails`, from 1, or else 0.
Tensor first_failure(Tensor fails) {
  const Tensor place = arange(fails.graph(), fails.size(-1)) + 1;
  const Tensor first =
      where(fails, place, INT32_MAX).reduce(ReduceOp::Min, {fails.rank() - 1}).select(-1, 0);
  return where(first >= INT32_MAX, 0, first).to(DType::Int32);
}

Tensor checked(Tensor info, bool check_errors, std::string_view rule) {
  if (check_errors) check_everywhere(info == 0, rule, ErrorKind::LinAlg);
  return info;
}

void check_errors(Tensor info, std::string_view function) {
  const bool is_cholesky = function.find("cholesky") != std::string_view::npos;
  checked(info, true, format("{}: {}", function, is_cholesky ? kIndefinite : kSingular));
}

/// LAPACK's pivots count from 1.
Tensor lapack_pivots(const LuFactors& lu) { return (lu.pivots + 1).to(DType::Int32); }
Tensor info_of(const LuFactors& lu) { return first_failure(main_diagonal(lu.factors) == 0); }

Tensor checked_pivots(Tensor pivots, Tensor factors) {
  require(pivots.dtype() == DType::Int32 && pivots.rank() + 1 == factors.rank(),
          "the pivots must be int32, with one axis fewer than the factors");
  const Shape shape = extended(batch_of(factors), {min(factors.size(-2), factors.size(-1))});
  return pivots.to(DType::Int64).broadcast_to(shape);
}

LuFactors given_lu(Tensor factors, Tensor pivots) {
  require_matrices(factors, false);
  pivots = checked_pivots(pivots, factors);
  check_everywhere((pivots >= 1) & (pivots <= factors.number(factors.size(-2))),
                   "each pivot must name a row, counting from 1");
  return {factors, pivots - 1};
}

Tensors lu_factor_ex(Tensor a, bool pivot, bool check_errors) {
  require_matrices(a, false);
  support_only(pivot, "it needs pivot=True, as PyTorch does on a CPU");
  const LuFactors lu = lu_factors(a);
  return {lu.factors, lapack_pivots(lu), checked(info_of(lu), check_errors, kSingular)};
}

Tensors unpack_lu(const LuFactors& lu) {
  const Tensor a = lu.factors;
  const Sym m = a.size(-2);
  const Sym k = min(m, a.size(-1));
  const Tensor lower = a.slice(-1, 0, k);
  const Tensor upper = a.slice(-2, 0, k);
  return {
      (arange(a.graph(), m).unsqueeze(1) == row_order(lu.pivots, m).unsqueeze(-2)).to(a.dtype()),
      where(above_diagonal(lower) < 0, lower, identity_like(lower)),
      where(above_diagonal(upper) < 0, 0, upper)};
}

Tensors lu_unpack(Tensor factors, Tensor pivots, bool unpack_data, bool unpack_pivots) {
  require_matrices(factors, false);
  const Tensor nothing = full(factors.graph(), factors.dtype(), {0}, 0);
  const Tensor places = full(factors.graph(), DType::Int64, extended(batch_of(factors), {0}), 0);
  const Tensors parts =
      unpack_lu(unpack_pivots ? given_lu(factors, pivots) : LuFactors{factors, places});
  return {unpack_pivots ? parts[0] : nothing, unpack_data ? parts[1] : nothing,
          unpack_data ? parts[2] : nothing};
}

/// A X = B, or else X A = B.
Tensor solve_on_side(const LuFactors& lu, Tensor b, bool left, bool is_transposed) {
  require(b.rank() >= 2, "the right side must be matrices");
  return left ? lu_solve(lu, b, is_transposed)
              : transposed(lu_solve(lu, transposed(b), !is_transposed));
}

/// The solution, the factors, the pivots and the info.
Tensors solve_ex(Tensor a, Tensor b, bool left, bool check_errors) {
  require(a.rank() >= 2 && b.rank() >= 1, "expected matrices, and vectors or matrices");
  if (b.rank() == 1 || b.shape() == Shape(a.shape().begin(), a.shape().end() - 1)) {
    require(left, "with left=False the right side must be matrices");
    Tensors results = solve_ex(a, b.unsqueeze(-1), true, check_errors);
    results[0] = results[0].select(-1, 0);
    return results;
  }
  if (is_complex(a.dtype())) {
    // A real system of twice the size, whose factors are not those of A.
    if (!left) a = transposed(a);
    if (!left) b = transposed(b);
    const Tensor real =
        concat({concat({a.real(), -a.imag()}, -1), concat({a.imag(), a.real()}, -1)}, -2);
    require_matrices(real, true);
    const LuFactors lu = lu_factors(real);
    const Tensor parts = lu_solve(lu, concat({b.real(), b.imag()}, -2), false);
    const Sym n = a.size(-1);
    const Tensor x = Tensor::complex(parts.slice(-2, 0, n), parts.slice(-2, n, n));
    const Tensor info = minimum(info_of(lu), a.number(n));
    return {left ? x : transposed(x), not_computed(), not_computed(),
            checked(info, check_errors, kSingular)};
  }
  require_matrices(a, true);
  const LuFactors lu = lu_factors(a);
  return {solve_on_side(lu, b, left, false), lu.factors, lapack_pivots(lu),
          checked(info_of(lu), check_errors, kSingular)};
}

Tensors inverse_ex(Tensor a, bool check_errors) {
  require(a.rank() >= 2, "expected matrices");
  const Tensors results = solve_ex(a, identity_like(a.real()).to(a.dtype()), true, check_errors);
  return {results[0], results[3]};
}

Tensor inverse(Tensor a) { return inverse_ex(a, true)[0]; }

Tensor tensor_inverse(Tensor x, int64_t leading) {
  require(leading > 0 && leading <= x.rank(), "ind must lie between 1 and the rank");
  Shape shape = x.shape();
  const Sym rows = element_count(std::span(shape).first(leading));
  std::ranges::rotate(shape, shape.begin() + leading);
  return inverse(x.reshape({rows, rows})).reshape(shape);
}

Tensor tensor_solve(Tensor a, Tensor b, const Ints& last_dims) {
  require(b.rank() <= a.rank(), "the right side has more axes than the tensor");
  const Axes moved = axes_of(a, last_dims);
  Axes order = axis_range(0, a.rank());
  std::erase_if(order, [&](int d) { return std::ranges::binary_search(moved, d); });
  for (const int64_t dim : last_dims) order.push_back(a.axis(dim));
  a = a.permute(order);
  const Shape shape(a.shape().begin() + b.rank(), a.shape().end());
  const Sym n = element_count(shape);
  return solve_ex(a.reshape({n, n}), b.reshape({n}), true, true)[0].reshape(shape);
}

Tensor fold_last(ReduceOp op, Tensor x) { return x.reduce(op, {x.rank() - 1}).select(-1, 0); }

/// Their product is the determinant.
Tensor signed_pivots(const LuFactors& lu) {
  const Tensor pivots = main_diagonal(lu.factors);
  return where(lu.pivots == arange(pivots.graph(), pivots.size(-1)), pivots, -pivots);
}

Tensors determinant_with_factors(Tensor a) {
  require_matrices(a, true);
  const LuFactors lu = lu_factors(a);
  // A partial product may leave the range of float32 where the whole does not.
  return {fold_last(ReduceOp::Product, signed_pivots(lu).to(DType::Float64)).to(a.dtype()),
          lu.factors, lapack_pivots(lu)};
}

Tensors log_determinant_with_factors(Tensor a) {
  require_matrices(a, true);
  const LuFactors lu = lu_factors(a);
  const Tensor pivots = signed_pivots(lu);
  const Tensor signs = (pivots > 0).to(DType::Int32) - (pivots < 0).to(DType::Int32);
  return {fold_last(ReduceOp::Product, signs).to(a.dtype()),
          fold_last(ReduceOp::Sum, log(abs(pivots))), lu.factors, lapack_pivots(lu)};
}

/// Eager factorises the transpose of a contiguous matrix, and its gradients count on that.
void declare_with_eagers_factors(Family& ops, const char* schema, Tensors (*lowering)(Tensor)) {
  const auto erased = [=](GraphBuilder& graph, Arguments& arguments) {
    const Tensor a = unpack(arguments.at(0), As<Tensor>());
    require_matrices(a, true);
    const Tensor flips = Tensor::number(graph, is_contiguous_in_eager(arguments), DType::Bool);
    return lowering(where(flips, transposed(a), a));
  };
  ops.declare(schema, Compute::AsGiven, erased, "regular(2, 4); regular(4).mT")
      .with(Trait::TakesLayout);
}

Tensors sign_and_log_determinant(Tensor a) { return first_of(log_determinant_with_factors(a), 2); }

Tensor log_determinant(Tensor a) {
  const Tensors parts = sign_and_log_determinant(a);
  return where(parts[0] < 0, kNaN, parts[1]);
}

Tensor as_lower(Tensor triangle, bool upper) {
  require_matrices(triangle, true);
  return upper ? transposed(triangle) : triangle;
}

Tensors cholesky_ex(Tensor a, bool upper, bool check_errors) {
  const Tensor lower = cholesky_factor(as_lower(a, upper));
  return {as_lower(lower, upper),
          checked(first_failure(~(main_diagonal(lower) > 0)), check_errors, kIndefinite)};
}

Tensor cholesky(Tensor a, bool upper) { return cholesky_ex(a, upper, true)[0]; }

Tensor cholesky_inverse(Tensor factor, bool upper) {
  const Tensor lower = as_lower(factor, upper);
  check_everywhere(main_diagonal(lower) != 0, kSingular, ErrorKind::LinAlg);
  return mirrored(cholesky_solve(lower, identity_like(lower)), false);
}

Tensor solve_with_triangle(Tensor a, Tensor b, bool upper, bool left, bool is_unit) {
  require_matrices(a, true);
  require(b.rank() >= 2, "the right side must be matrices");
  if (!left)
    return transposed(solve_with_triangle(transposed(a), transposed(b), !upper, true, is_unit));
  return solve_triangular(a, b, upper ? Triangle::Upper : Triangle::Lower, is_unit);
}

Tensors triangular_solve(Tensor b, Tensor a, bool upper, bool transposes, bool is_unit) {
  require_matrices(a, true);
  const Tensor x =
      solve_with_triangle(transposes ? transposed(a) : a, b, upper != transposes, true, is_unit);
  return {x, in_batch(a, batch_of(x))};
}

Tensors ldl_factor_ex(Tensor a, Ignored /*hermitian*/, bool check_errors) {
  require_matrices(a, true);
  const LuFactors ldl = ldl_factors(a);
  const Tensor info = first_failure((ldl.pivots > 0) & (main_diagonal(ldl.factors) == 0));
  return {ldl.factors, ldl.pivots.to(DType::Int32), checked(info, check_errors, kSingular)};
}

Tensor solve_with_ldl(Tensor factors, Tensor pivots, Tensor b) {
  require_matrices(factors, true);
  return ldl_solve({factors, checked_pivots(pivots.to(DType::Int32), factors)}, b);
}

void declare_lu(Family& ops) {
  constexpr auto kShapes = "t(2, 4, 4); t(5, 3); t(3, 19); regular(70)";
  constexpr auto kFactors = "*torch.linalg.lu_factor(regular(4))";
  ops.add(
      "linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> (Tensor LU, "
      "Tensor pivots, Tensor info)",
      lu_factor_ex, "t(2, 4, 4); t(3, 3) * 0");
  ops.add(
      "_lu_with_info(Tensor self, bool pivot=True, bool check_errors=True) -> (Tensor LU, Tensor "
      "pivots, Tensor info)",
      [](Tensor a, bool pivot) { return lu_factor_ex(a, pivot, false); }, "t(4, 4)");
  ops.add(
      "linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
      [](Tensor a, bool pivot) { return first_of(lu_factor_ex(a, pivot, true), 2); }, kShapes);
  ops.add(
      "linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)",
      [](Tensor a, bool pivot) {
        const Tensors lu = lu_factor_ex(a, pivot, false);
        return unpack_lu({lu[0], lu[1].to(DType::Int64) - 1});
      },
      "t(2, 4, 4); t(5, 3); t(3, 5)");
  ops.add(
      "lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True) "
      "-> (Tensor P, Tensor L, Tensor U)",
      lu_unpack, format("{0}; {0}, True, False", kFactors));
  ops.add(
      "linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) "
      "-> Tensor",
      [](Tensor factors, Tensor pivots, Tensor b, bool left, bool adjoint) {
        require_matrices(factors, true);
        return solve_on_side(given_lu(factors, pivots), b, left, adjoint);
      },
      format("{0}, t(2, 4, 3); {0}, t(4, 3), adjoint=True; {0}, t(3, 4), left=False", kFactors));
  ops.add(
      "lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor",
      [](Tensor b, Tensor factors, Tensor pivots) {
        require_matrices(factors, true);
        return lu_solve(given_lu(factors, pivots), b, false);
      },
      format("t(4, 3), {}", kFactors));
}

void declare_solves(Family& ops) {
  constexpr auto kSquare = "regular(2, 4)";
  ops.all_with(Complex::AsWritten);
  ops.add(
      "linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor",
      [](Tensor a, Tensor b, bool left) { return solve_ex(a, b, left, true)[0]; },
      "regular(2, 4), t(4, 3); regular(4), t(4); regular(4), t(2, 3, 4), left=False; regular(4) + "
      "1j * t(4, 4) / 8, t(4) * 1j");
  ops.add(
      "linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor "
      "result, Tensor info)",
      [](Tensor a, Tensor b, bool left, bool check_errors) {
        const Tensors results = solve_ex(a, b, left, check_errors);
        return Tensors{results[0], results[3]};
      },
      "regular(2, 4), t(4, 3)");
  ops.add(
      "_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor "
      "result, Tensor LU, Tensor pivots, Tensor info)",
      solve_ex, "regular(4).mT, t(4, 3)");
  ops.add("linalg_inv(Tensor A) -> Tensor", inverse, kSquare);
  ops.add("inverse(Tensor self) -> Tensor", inverse, kSquare);
  ops.add("linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
          inverse_ex, kSquare);
  ops.add("linalg_tensorinv(Tensor self, int ind=2) -> Tensor", tensor_inverse,
          "regular(4).reshape(2, 2, 4)");
  ops.add("linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None) -> Tensor", tensor_solve,
          "regular(4).reshape(4, 2, 2), t(4)");
}

}  // namespace

void declare_linear_systems(Family& ops) {
  constexpr auto kSquare = "regular(2, 4)";
  declare_lu(ops);
  ops.add("_linalg_check_errors(Tensor info, str api_name, *, bool is_matrix) -> ()", check_errors,
          "index(1, 2).int(), 'linalg.inv'");
  const auto determinant = [](Tensor a) { return determinant_with_factors(a)[0]; };
  ops.add("linalg_det(Tensor A) -> Tensor", determinant, "regular(2, 4); t(3, 3) * 0; t(0, 0)");
  ops.add("det(Tensor self) -> Tensor", determinant, kSquare);
  declare_with_eagers_factors(ops,
                              "_linalg_det(Tensor A) -> (Tensor result, Tensor LU, Tensor pivots)",
                              determinant_with_factors);
  ops.add("linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)", sign_and_log_determinant,
          kSquare);
  ops.add("slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)", sign_and_log_determinant,
          kSquare);
  declare_with_eagers_factors(
      ops, "_linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet, Tensor LU, Tensor pivots)",
      log_determinant_with_factors);
  ops.add("logdet(Tensor self) -> Tensor", log_determinant, "regular(5, 3)");

  constexpr auto kDefinite = "definite(2, 4); definite(3), upper=True";
  ops.add("linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor", cholesky, kDefinite);
  ops.add("cholesky(Tensor self, bool upper=False) -> Tensor", cholesky, kDefinite);
  ops.add(
      "linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor L, "
      "Tensor info)",
      cholesky_ex, kDefinite);
  ops.add("cholesky_inverse(Tensor self, bool upper=False) -> Tensor", cholesky_inverse, kDefinite);
  ops.add(
      "cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor",
      [](Tensor b, Tensor factor, bool upper) {
        return cholesky_solve(as_lower(factor, upper), b);
      },
      "t(4, 3), definite(2, 4); t(4, 3), definite(4), True");
  ops.add(
      "linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool "
      "unitriangular=False) -> Tensor",
      solve_with_triangle,
      "definite(2, 4), t(4, 19); definite(19), t(3, 19), upper=True, left=False; "
      "t(4, 4, low=-1, high=1), t(4, 1), unitriangular=True");
  ops.add(
      "triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool "
      "unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)",
      triangular_solve, "t(2, 4, 3), definite(4); t(4, 3), definite(4), False, True");

  constexpr auto kSymmetric = "definite(2, 4); regular(9).flip(0) + regular(9).flip(1)";
  ops.add(
      "linalg_ldl_factor_ex(Tensor self, *, bool hermitian=False, bool check_errors=False) -> "
      "(Tensor LD, Tensor pivots, Tensor info)",
      ldl_factor_ex, kSymmetric);
  ops.add(
      "linalg_ldl_factor(Tensor self, *, bool hermitian=False) -> (Tensor LD, Tensor pivots)",
      [](Tensor a) { return first_of(ldl_factor_ex(a, {}, true), 2); }, kSymmetric);
  ops.add("linalg_ldl_solve(Tensor LD, Tensor pivots, Tensor B, *, bool hermitian=False) -> Tensor",
          solve_with_ldl,
          "*torch.linalg.ldl_factor(definite(4)), t(4, 3); "
          "*torch.linalg.ldl_factor(definite(9).flip(0)), t(9, 2)");
  declare_solves(ops);
}

}  // namespace wootz::ops
