#include "tensor/statistics.h"

#include "tensor/elementwise.h"

namespace wootz::ops {

Axes reduced_axes(Tensor x, const Ints& dims) {
  return dims.empty() ? axis_range(0, x.rank()) : axes_of(x, dims);
}

Moments moments(Tensor x, const Axes& axes, double correction) {
  const Tensor mean = x.mean(axes);
  const Tensor centered = x - mean;
  const Tensor squares = centered * centered;
  if (correction == 0) return {mean, centered, squares.mean(axes)};
  Sym count = 1;
  for (const int axis : axes) count = count * x.size(axis);
  return {mean, centered,
          squares.sum(axes) / maximum(x.number(count).to(x.dtype()) - correction, 0)};
}

Tensor vector_norm(Tensor x, double order, const Axes& axes) {
  if (order == 2) return sqrt((x * x).sum(axes));
  if (order == 0) return (x != 0).to(x.dtype()).sum(axes);
  if (order == kInfinity) return abs(x).reduce(ReduceOp::Max, axes);
  if (order == -kInfinity) return abs(x).reduce(ReduceOp::Min, axes);
  return power(power(abs(x), order).sum(axes), 1 / order);
}

Tensor softmax(Tensor x, const Axes& axes) {
  const Tensor weights = exp(x - x.reduce(ReduceOp::Max, axes));
  return weights * (1 / weights.sum(axes));
}

Tensor log_softmax(Tensor x, const Axes& axes) {
  const Tensor shifted = x - x.reduce(ReduceOp::Max, axes);
  return shifted - log(exp(shifted).sum(axes));
}

Tensor logsumexp(Tensor x, const Axes& axes) {
  const Tensor peak = x.reduce(ReduceOp::Max, axes);
  const Tensor shift = where(abs(peak) == kInfinity, 0, peak);
  return log(exp(x - shift).sum(axes)) + shift;
}

Tensor scan(ReduceOp op, Tensor x, int64_t dim) {
  const int axis = x.axis(dim);
  if (x.rank() == 0) return x;
  return x.wrap(x.graph().scan(op, x.widened().value(), axis)).to(x.dtype());
}

Tensor sum_last(Tensor x) {
  const Axes last = axes_of(x, {-1});
  return x.sum(last).squeeze(last);
}

Tensor reduce_loss(Tensor loss, int64_t reduction) {
  if (reduction == kUnreduced) return loss;
  const Axes all = axis_range(0, loss.rank());
  return (reduction == kMeanLoss ? loss.mean(all) : loss.sum(all)).reshape({});
}

}  // namespace wootz::ops
