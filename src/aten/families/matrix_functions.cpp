// Powers and exponentials of matrices.
#include <cmath>

#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/contraction.h"
#include "tensor/iteration.h"
#include "tensor/matrices.h"

namespace wootz::ops {
namespace {

Tensor matrix_power(Tensor x, int64_t exponent) {
  require(x.rank() >= 2, "expected matrices");
  MaybeTensor result;
  Tensor square = exponent < 0 ? call(x.graph(), "aten.linalg_inv.default", {{x}})[0] : x;
  for (int64_t rest = exponent; rest != 0; rest /= 2, square = matmul(square, square)) {
    if (rest % 2 != 0) result = result ? matmul(*result, square) : square;
  }
  return result ? *result : identity_like(x);
}

/// The first twenty terms of exp's series, as a polynomial in the fourth power: seven products.
Tensor exp_series(Tensor x) {
  constexpr int kInGroup = 4;
  Tensors powers{identity_like(x), x};
  while (std::ssize(powers) <= kInGroup) powers.push_back(matmul(powers.back(), x));
  MaybeTensor sum;
  for (int first = 16; first >= 0; first -= kInGroup) {
    Tensor group = sum ? matmul(*sum, powers[kInGroup]) : Tensor(0);
    for (int k = kInGroup - 1; k >= 0; --k) group = group + powers[k] / std::tgamma(first + k + 1);
    sum = group;
  }
  return *sum;
}

/// The series of the matrix, halved until its norm is at most 1, and then squared as often.
Tensor matrix_exp(Tensor x) {
  require_matrices(x.widened(), true);
  const Tensor square = x.to(DType::Float64);
  const Tensor norm = abs(square).sum({x.rank() - 1}).reduce(ReduceOp::Max, {x.rank() - 2});
  const Tensor halvings =
      where((norm > 1) & (norm < kInfinity), ceil(apply(ScalarOp::Log2, norm)), 0);
  const Tensor series = exp_series(square * apply(ScalarOp::Exp2, -halvings));
  const Tensor most = halvings.to(DType::Int64).flatten().reduce(ReduceOp::Max, {0});
  return iterate(most, {series}, {halvings},
                 [](Tensor k, const Tensors& y, const Tensors& count) {
                   return Tensors{where(k < count[0], matmul(y[0], y[0]), y[0])};
                 })[0]
      .to(x.dtype());
}

}  // namespace

void declare_matrix_functions(Family& ops) {
  for (const char* prefix : {"linalg_", ""}) {
    ops.add(format("{}matrix_power(Tensor self, int n) -> Tensor", prefix), Compute::Widened,
            matrix_power, "t(2, 3, 3), 3; t(3, 3), 0; regular(3), -1");
    ops.add(format("{}matrix_exp(Tensor self) -> Tensor", prefix), matrix_exp, "regular(2, 3) / 2");
  }
}

}  // namespace wootz::ops
