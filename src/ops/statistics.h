// Reductions that several families are built from. The reduced axes remain, with size 1.
#pragma once

#include "ops/tensor.h"

namespace wootz::ops {

struct Moments {
  Tensor mean;
  /// `x - mean`, of the shape of `x`.
  Tensor centered;
  Tensor variance;
};

/// Takes two passes, so that data far from zero keeps its precision.
Moments moments(Tensor x, const Axes& axes, double correction = 0);
Tensor vector_norm(Tensor x, double order, const Axes& axes);
Tensor softmax(Tensor x, const Axes& axes);
Tensor log_softmax(Tensor x, const Axes& axes);
Tensor logsumexp(Tensor x, const Axes& axes);
/// The inclusive running sum or product along `dim`.
Tensor scan(ReduceOp op, Tensor x, int64_t dim);

}  // namespace wootz::ops
