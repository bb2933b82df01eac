// QR, eigenvalues and singular values, and what is built on them.
#include <cmath>

#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/factorizations.h"
#include "tensor/iteration.h"
#include "tensor/matrices.h"
#include "tensor/spectra.h"

namespace wootz::ops {
namespace {

using MaybeText = std::optional<std::string_view>;

Tensor nothing_like(Tensor x) { return full(x.graph(), x.dtype(), {0}, 0); }
Tensors qr(Tensor a, std::string_view mode) {
  require_matrices(a, false);
  require(mode == "reduced" || mode == "complete" || mode == "r",
          "the mode must be 'reduced', 'complete' or 'r'");
  const Sym m = a.size(-2);
  const Sym k = mode == "complete" ? m : min(m, a.size(-1));
  const Reflectors q = qr_factors(a);
  return {mode == "r" ? nothing_like(a) : times_q(q, identity_like(a, m, k)),
          upper_triangle(q.columns.slice(-2, 0, k))};
}

Tensors packed_qr(Tensor a) {
  require_matrices(a, false);
  const Reflectors q = qr_factors(a);
  return {q.columns, q.taus};
}

Reflectors given_reflectors(Tensor columns, Tensor taus) {
  require_matrices(columns, false);
  require(taus.dtype() == columns.dtype() && taus.rank() + 1 == columns.rank(),
          "tau must be vectors of the matrices' dtype");
  check(taus.graph(), less_equal(taus.size(-1), min(columns.size(-2), columns.size(-1))),
        "tau has more elements than there are reflectors");
  return {columns, taus};
}

Tensor householder_product(Tensor columns, Tensor taus) {
  const Reflectors q = given_reflectors(columns, taus);
  check(taus.graph(), less_equal(columns.size(-1), columns.size(-2)),
        "the matrices must not be wide");
  return times_q(q, identity_like(columns));
}

Tensor multiply_by_q(Tensor columns, Tensor taus, Tensor x, bool left, bool transposes) {
  const Reflectors q = given_reflectors(columns, taus);
  require(x.rank() >= 2, "expected matrices");
  return left ? times_q(q, x, transposes) : transposed(times_q(q, transposed(x), !transposes));
}

Tensors eigh(Tensor a, std::string_view triangle, bool wants_vectors) {
  require_matrices(a, true);
  const bool reads_upper = triangle == "U" || triangle == "u";
  require(reads_upper || triangle == "L" || triangle == "l", "UPLO must be 'L' or 'U'");
  const auto [values, vectors] = symmetric_eigenpairs(a, reads_upper, wants_vectors);
  return {values, wants_vectors ? vectors : nothing_like(a)};
}

Tensors eig(Tensor a) {
  require_matrices(a, true);
  const auto [values, vectors] = eigenpairs(a, true);
  return {values, vectors};
}

Tensor eigenvalues(Tensor a) {
  require_matrices(a, true);
  return eigenpairs(a, false).values;
}

Tensors svd(Tensor a, bool is_full, bool wants_vectors) {
  require_matrices(a, false);
  if (!wants_vectors) return {nothing_like(a), singular_values(a), nothing_like(a)};
  const auto [u, values, v] =
      singular_value_decomposition(a, is_full ? SingularVectors::Full : SingularVectors::Reduced);
  return {u, values, transposed(v)};
}

/// This one gives V itself, and zeros for vectors that are not wanted.
Tensors older_svd(Tensor a, bool is_reduced, bool wants_vectors) {
  const Tensors parts = svd(a, !is_reduced, wants_vectors);
  const auto zeros = [&](const Sym& size) {
    return full(a.graph(), a.dtype(), extended(batch_of(a), {size, size}), 0);
  };
  if (!wants_vectors) return {zeros(a.size(-2)), parts[1], zeros(a.size(-1))};
  return {parts[0], parts[1], transposed(parts[2])};
}

/// Singular values up to the greater of these, the second times the largest, count as 0.
struct Tolerances {
  MaybeTensor absolute;
  MaybeTensor relative;

  /// `sizes` are the singular values of `a`.
  Tensor keeps(Tensor sizes, Tensor a) const {
    const auto for_each_matrix = [&](Tensor x) {
      return x.in(a.graph()).to(DType::Float64).unsqueeze(-1);
    };
    const Tensor least = for_each_matrix(absolute.value_or(0));
    const Tensor usual =
        a.number(max(a.size(-2), a.size(-1))).to(DType::Float64) * epsilon(a.dtype());
    const Tensor share = relative ? for_each_matrix(*relative) : where(least > 0, 0, usual);
    const Tensor largest = sizes.reduce(ReduceOp::Max, {sizes.rank() - 1});
    return sizes.to(DType::Float64) > maximum(least, share * largest);
  }
};

Tensor count_last(Tensor holds) {
  return holds.to(DType::Int64).sum({holds.rank() - 1}).select(-1, 0);
}

Tensor matrix_rank(Tensor a, MaybeTensor absolute, MaybeTensor relative, bool hermitian) {
  require_matrices(a, hermitian);
  const Tensor sizes =
      hermitian ? abs(symmetric_eigenpairs(a, false, false).values) : singular_values(a);
  return count_last(Tolerances{absolute, relative}.keeps(sizes, a));
}

/// V over the singular values that are kept.
Tensor divided_by_kept(const Svd& svd, Tensor keeps) {
  return svd.v * where(keeps, 1 / svd.values, 0).unsqueeze(-2);
}

Tensor pseudoinverse(Tensor a, MaybeTensor absolute, MaybeTensor relative, bool hermitian) {
  require_matrices(a, hermitian);
  Svd svd;
  if (hermitian) {
    const auto [values, vectors] = symmetric_eigenpairs(a, false, true);
    svd = {vectors, values, vectors};
  } else {
    svd = singular_value_decomposition(a, SingularVectors::Reduced);
  }
  return matmul(divided_by_kept(svd, Tolerances{absolute, relative}.keeps(abs(svd.values), a)),
                transposed(svd.u));
}

Tensor pseudoinverse_by_share(Tensor a, Tensor share, bool hermitian) {
  return pseudoinverse(a, Tensor(0), share, hermitian);
}

/// The shortest solution, the rank and the singular values.
Tensors shortest_solution(Tensor a, Tensor b, Tensor share) {
  const Svd svd = singular_value_decomposition(a, SingularVectors::Reduced);
  const Tensor keeps = Tolerances{{}, share}.keeps(svd.values, a);
  return {matmul(divided_by_kept(svd, keeps), matmul(transposed(svd.u), b)), count_last(keeps),
          svd.values};
}

Tensor frobenius(Tensor x) { return sqrt((x * x).sum({x.rank() - 2, x.rank() - 1})); }

/// The same without singular values, for matrices that are not wide. Those are found only if the
/// norms of R and its inverse cannot prove that the rank is full.
Tensors solution_by_qr(Tensor a, Tensor b, Tensor share) {
  const Sym n = a.size(-1);
  const Reflectors q = qr_factors(a);
  const Tensor r = upper_triangle(q.columns.slice(-2, 0, n));
  const Tensor turned = times_q(q, b, true).slice(-2, 0, n);
  const Tensor is_full =
      frobenius(r) * frobenius(solve_triangular(r, identity_like(r), Triangle::Upper)) * share < 1;
  const Tensor is_in_doubt = (~is_full).flatten().reduce(ReduceOp::Max, {0});
  return iterate(is_in_doubt,
                 {solve_triangular(r, turned, Triangle::Upper),
                  full(a.graph(), DType::Int64, batch_of(a), a.number(n))},
                 {r, turned, share}, [](Tensor, const Tensors&, const Tensors& fixed) {
                   return first_of(shortest_solution(fixed[0], fixed[1], fixed[2]), 2);
                 });
}

Tensors least_squares(Tensor a, Tensor given, std::optional<double> rcond, MaybeText driver) {
  require_matrices(a, false);
  const bool gives_values = driver == "gelsd" || driver == "gelss";
  require(!driver || driver == "gelsy" || driver == "gels" || gives_values,
          "the driver must be 'gels', 'gelsy', 'gelsd' or 'gelss'");
  require(given.dtype() == a.dtype() && given.rank() + 1 >= a.rank(),
          "the right side must have the matrices' dtype and batch");
  const bool is_vector = given.rank() < a.rank();
  Tensor b = is_vector ? given.unsqueeze(-1) : given;
  a = in_batch(a, broadcast_shapes(batch_of(a), batch_of(b)));
  b = in_batch(b, batch_of(a));
  const Sym m = a.size(-2);
  const Sym n = a.size(-1);
  const Tensor usual = a.number(max(m, n)).to(DType::Float64) * epsilon(a.dtype());
  // "gels" takes the rank to be full.
  const Tensor share = driver == "gels" ? full_like(usual, 0)
                       : !rcond         ? usual
                                : full_like(usual, *rcond < 0 ? epsilon(a.dtype()) / 2 : *rcond);
  const Tensors found =
      (gives_values || less_equal(n, m) != 1 ? shortest_solution : solution_by_qr)(a, b, share);
  Tensor residuals = nothing_like(a);
  if (driver && driver != "gelsy" && less(n, m) != 0) {
    support_only(less(n, m) == 1, "whether there are residuals depends on dynamic sizes");
    const Tensor errors = matmul(a, found[0]) - b;
    // The other drivers give them only if every matrix has full rank.
    residuals =
        driver == "gels" ? (errors * errors).sum({a.rank() - 2}).select(-2, 0) : not_computed();
  }
  return {is_vector ? found[0].select(-1, 0) : found[0], residuals,
          driver == "gels" ? nothing_like(found[1]) : found[1],
          gives_values ? found[2] : nothing_like(a)};
}

/// `order` is a number or a name.
Tensor condition_number(Tensor a, const Argument& order) {
  require_matrices(a, false);
  const Tensor* number = order.as<Tensor>();
  if (a.numel() == 0) return full(a.graph(), a.dtype(), batch_of(a), 0);
  const bool is_spectral = number != nullptr && (number->is_constant(2) || number->is_constant(-2));
  const auto norm = [&](Tensor x) {
    return call(
        a.graph(),
        number != nullptr ? "aten.linalg_matrix_norm.default" : "aten.linalg_matrix_norm.str_ord",
        {{x}, order})[0];
  };
  if (is_spectral) {
    const Tensor sizes = singular_values(a);
    const Tensor largest = sizes.select(-1, 0);
    const Tensor least = sizes.select(-1, sizes.size(-1) - 1);
    return number->is_constant(2) ? largest / least : least / largest;
  }
  if (number == nullptr && *order.as<std::string>() == "nuc") {
    const Tensor sizes = singular_values(a);
    return (sizes.sum({a.rank() - 2}) * (1 / sizes).sum({a.rank() - 2})).select(-1, 0);
  }
  const Tensors inverse = call(a.graph(), "aten.linalg_inv_ex.default", {{a}});
  const Tensor product =
      norm(a) * norm(where(inverse[1].unsqueeze(-1).unsqueeze(-1) > 0, kInfinity, inverse[0]));
  return where(is_nan(product), kInfinity, product);
}

void declare_qr(Family& ops) {
  constexpr auto kReflectors = "*torch.geqrf(t(2, 5, 3))";
  ops.add("linalg_qr(Tensor A, str mode='reduced') -> (Tensor Q, Tensor R)", qr,
          "regular(2, 4); t(19, 3); t(3, 5), 'r'; t(5, 3), 'complete'");
  ops.add(
      "qr(Tensor self, bool some=True) -> (Tensor Q, Tensor R)",
      [](Tensor a, bool is_reduced) { return qr(a, is_reduced ? "reduced" : "complete"); },
      "t(5, 3)");
  ops.add("geqrf(Tensor self) -> (Tensor a, Tensor tau)", packed_qr, "t(2, 5, 3); t(3, 5)");
  ops.add("linalg_householder_product(Tensor input, Tensor tau) -> Tensor", householder_product,
          kReflectors);
  ops.add("orgqr(Tensor self, Tensor input2) -> Tensor", householder_product, kReflectors);
  ops.add(
      "ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool transpose=False) -> "
      "Tensor",
      multiply_by_q,
      format("{0}, t(2, 5, 19); {0}, t(2, 4, 5), False; {0}, t(2, 5, 1), True, True", kReflectors));
  ops.add(
      "linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None) -> (Tensor "
      "solution, Tensor residuals, Tensor rank, Tensor singular_values)",
      least_squares,
      "t(19, 3), t(19, 2); t(2, 3, 5), t(2, 3), driver='gelsd'; t(7, 3), t(7, 2), driver='gels'");
}

void declare_ranks(Family& ops) {
  constexpr auto kMatrices = "regular(2, 4); t(19, 3); definite(4), hermitian=True";
  for (const char* type : {"float", "Tensor"}) {
    const bool takes_tensors = type[0] == 'T';
    const std::string_view suffix = takes_tensors ? "tensor" : "float";
    const std::string rest =
        format("*, {0}? atol=None, {0}? rtol=None, bool hermitian=False) -> Tensor", type);
    ops.add(format("linalg_pinv.atol_rtol_{}(Tensor self, {}", suffix, rest), pseudoinverse,
            kMatrices);
    ops.add(format("linalg_matrix_rank.atol_rtol_{}(Tensor {}, {}", suffix,
                   takes_tensors ? "input" : "self", rest),
            matrix_rank, format("{}; t(5, 1) * t(4)", kMatrices));
    const std::string sample = format("t(5, 3), {}", takes_tensors ? "torch.tensor(0.5)" : "0.5");
    ops.add(format("linalg_pinv{}(Tensor self, {} rcond, bool hermitian=False) -> Tensor",
                   takes_tensors ? ".rcond_tensor" : "", type),
            pseudoinverse_by_share, sample);
    ops.add(
        format("linalg_matrix_rank{} tol, bool hermitian=False) -> Tensor",
               takes_tensors ? ".tol_tensor(Tensor input, Tensor" : "(Tensor self, float"),
        [](Tensor a, Tensor least, bool hermitian) {
          return matrix_rank(a, least, Tensor(0), hermitian);
        },
        sample);
  }
  ops.add(
      "pinverse(Tensor self, float rcond=1e-15) -> Tensor",
      [](Tensor a, Tensor share) { return pseudoinverse_by_share(a, share, false); }, "t(3, 5)");
  ops.add(
      "linalg_cond(Tensor self, Scalar? p=None) -> Tensor",
      [](Tensor a, MaybeTensor order) { return condition_number(a, {order.value_or(2)}); },
      "regular(2, 4); regular(4), 1");
  ops.add(
      "linalg_cond.p_str(Tensor self, str p) -> Tensor",
      [](Tensor a, std::string_view order) { return condition_number(a, {std::string(order)}); },
      "regular(4), 'fro'; regular(4), 'nuc'");
}

}  // namespace

void declare_decompositions(Family& ops) {
  declare_qr(ops);
  declare_ranks(ops);
  constexpr auto kSymmetric = "definite(2, 4); definite(19), 'U'";
  ops.add(
      "_linalg_eigh(Tensor A, str UPLO='L', bool compute_v=True) -> (Tensor eigenvalues, Tensor "
      "eigenvectors)",
      eigh, "definite(4); definite(4), 'L', False");
  ops.add(
      "linalg_eigh(Tensor self, str UPLO='L') -> (Tensor eigenvalues, Tensor eigenvectors)",
      [](Tensor a, std::string_view triangle) { return eigh(a, triangle, true); }, kSymmetric);
  ops.add(
      "linalg_eigvalsh(Tensor self, str UPLO='L') -> Tensor",
      [](Tensor a, std::string_view triangle) { return eigh(a, triangle, false)[0]; }, kSymmetric);
  ops.add("linalg_eig(Tensor self) -> (Tensor eigenvalues, Tensor eigenvectors)", eig,
          "regular(2, 5)");
  for (const char* name : {"linalg_eigvals", "_linalg_eigvals"})
    ops.add(format("{}(Tensor self) -> Tensor", name), eigenvalues, "regular(2, 5)");
  ops.add(
      "_linalg_svd(Tensor A, bool full_matrices=False, bool compute_uv=True, *, str? driver=None) "
      "-> (Tensor U, Tensor S, Tensor Vh)",
      svd, "regular(4); t(5, 3), False, False");
  ops.add(
      "linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor S, "
      "Tensor Vh)",
      [](Tensor a, bool is_full) { return svd(a, is_full, true); },
      "regular(2, 4); t(19, 3) / 4, False; t(3, 5) / 4");
  ops.add(
      "linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor",
      [](Tensor a) { return svd(a, false, false)[1]; }, "regular(2, 4); t(3, 19)");
  ops.add(
      "svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor U, Tensor S, Tensor V)",
      older_svd, "t(5, 3) / 4; t(3, 5), True, False");
}

}  // namespace wootz::ops
