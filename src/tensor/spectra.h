// Eigenvalues and singular values, by Householder's reductions and QR iteration. Each raises, as
// eager does, for a matrix with NaN, or if the iteration fails.
#pragma once

#include "tensor/tensor.h"

namespace wootz::ops {

struct Eigenpairs {
  Tensor values;
  /// Columns of length 1. They are left out unless they were asked for.
  Tensor vectors;
};

/// Of a symmetric matrix, in ascending order. It reads one triangle.
Eigenpairs symmetric_eigenpairs(Tensor a, bool reads_upper, bool wants_vectors);
/// Of any real matrix, as complex numbers. Conjugates are neighbours, the upper one first.
Eigenpairs eigenpairs(Tensor a, bool wants_vectors);

/// A = U diag(values) V^T, in descending order.
struct Svd {
  Tensor u;
  Tensor values;
  Tensor v;
};

enum class SingularVectors : uint8_t { None, Reduced, Full };
Svd singular_value_decomposition(Tensor a, SingularVectors wanted);
inline Tensor singular_values(Tensor a) {
  return singular_value_decomposition(a, SingularVectors::None).values;
}

}  // namespace wootz::ops
