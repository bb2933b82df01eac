// Reductions that several families are built from. The reduced axes remain, with size 1.
#pragma once

#include "tensor/tensor.h"

namespace wootz::ops {

struct Moments {
  Tensor mean;
  /// `x - mean`, of the shape of `x`.
  Tensor centered;
  Tensor variance;
};

/// No dims means all of them.
Axes reduced_axes(Tensor x, const Ints& dims);

/// Takes two passes, so that data far from zero keeps its precision.
Moments moments(Tensor x, const Axes& axes, double correction = 0);
Tensor vector_norm(Tensor x, double order, const Axes& axes);
Tensor softmax(Tensor x, const Axes& axes);
Tensor log_softmax(Tensor x, const Axes& axes);
Tensor logsumexp(Tensor x, const Axes& axes);
/// The inclusive running sum or product along `dim`.
Tensor scan(ReduceOp op, Tensor x, int64_t dim);

/// Sums over the last axis, and drops it.
Tensor sum_last(Tensor x);

/// ATen's numbers for a loss's `reduction`. Any other is the sum.
inline constexpr int64_t kUnreduced = 0;
inline constexpr int64_t kMeanLoss = 1;
/// The result has rank 0, unless it is `kUnreduced`.
Tensor reduce_loss(Tensor loss, int64_t reduction);

}  // namespace wootz::ops
