// LU, Cholesky, QR and LDL, and the solves with their factors. A large matrix is factored panel by
// panel in a loop, which leaves most of the work to matmuls. The batch axes of operands broadcast.
#pragma once

#include "tensor/tensor.h"

namespace wootz::ops {

struct LuFactors {
  /// U, and below it L without its ones.
  Tensor factors;
  /// int64: the row that each row in turn was exchanged with.
  Tensor pivots;
};

LuFactors lu_factors(Tensor a);
/// Where each of the `rows` of L U comes from.
Tensor row_order(Tensor pivots, const Sym& rows);
/// Solves A X = B, or else the same with the transpose of A.
Tensor lu_solve(const LuFactors& lu, Tensor b, bool is_transposed);

/// Reads the lower triangle. The diagonal is not positive from where a matrix is indefinite.
Tensor cholesky_factor(Tensor a);
/// Solves L L^T X = B.
Tensor cholesky_solve(Tensor lower, Tensor b);

enum class Triangle : uint8_t { Lower, Upper };
/// Reads only that triangle, and takes its diagonal for ones if it `is_unit`.
Tensor solve_triangular(Tensor a, Tensor b, Triangle triangle, bool is_unit = false);

/// Q as a product of reflectors, in LAPACK's form.
struct Reflectors {
  /// Below the diagonal. After `qr_factors`, the rest is R.
  Tensor columns;
  Tensor taus;
};

Reflectors qr_factors(Tensor a);
Tensor times_q(const Reflectors& q, Tensor x, bool is_transposed = false);

/// Bunch and Kaufman's, of the lower triangle, in LAPACK's form. Pivots count from 1.
LuFactors ldl_factors(Tensor a);
Tensor ldl_solve(const LuFactors& ldl, Tensor b);

}  // namespace wootz::ops
