// The backward forms of the norms. Each gives all three gradients: the compiler drops unused ones.
#include "aten/families/families.h"

namespace wootz::ops {
namespace {

/// The gradient of `normalized`, which is `(x - mean) * scale` over `axes`, carried back to `x`.
Tensor through_normalization(Tensor gradient, Tensor normalized, Tensor scale, const Axes& axes) {
  return (gradient - gradient.mean(axes) - normalized * (gradient * normalized).mean(axes)) * scale;
}

/// Sums over `axes`, in the dtype of `parameter` if there is one.
Tensor parameter_gradient(Tensor terms, const Axes& axes, const MaybeTensor& parameter, Tensor x) {
  return terms.sum(axes).squeeze(axes).to(parameter.value_or(x).dtype());
}

Axes all_but_channels(Tensor x) {
  require(x.rank() >= 2, "the input needs a channel axis");
  Axes axes = axis_range(0, x.rank());
  std::erase(axes, 1);
  return axes;
}

Tensors layer_norm_backward(Tensor gradient, Tensor x, const Shape& sizes, Tensor mean,
                            Tensor scale, MaybeTensor weight, MaybeTensor bias) {
  const int first = x.rank() - static_cast<int>(sizes.size());
  require(first >= 0, "the input must end with the shape {}", sizes);
  gradient = gradient.widened();
  const Tensor normalized = (x.widened() - mean) * scale;
  const Axes rows = axis_range(0, first);
  return {through_normalization(weight ? gradient * *weight : gradient, normalized, scale,
                                axis_range(first, x.rank()))
              .to(x.dtype()),
          parameter_gradient(gradient * normalized, rows, weight, x),
          parameter_gradient(gradient, rows, bias, x)};
}

Tensors group_norm_backward(Tensor gradient, Tensor x, Tensor mean, Tensor scale,
                            MaybeTensor weight, Ignored /*batch*/, Ignored /*channels*/,
                            Ignored /*pixels*/, int64_t groups) {
  const Axes others = all_but_channels(x);
  require(groups > 0, "there must be at least one group");
  const auto grouped = [&](Tensor y) {
    return y.unflatten(1, {groups, floor_div(x.size(1), groups)});
  };
  Shape each(x.rank(), 1);  // of a number for each channel of each sample
  each[0] = x.size(0);
  each[1] = x.size(1);
  const auto per_channel = [&](Tensor of_groups) {
    const Shape shape{x.size(0), groups, floor_div(x.size(1), groups)};
    return of_groups.reshape({x.size(0), groups, 1}).broadcast_to(shape).reshape(each);
  };
  gradient = gradient.widened();
  mean = per_channel(mean);
  scale = per_channel(scale);
  // As for a batch norm, two sums give all three gradients.
  const Axes pixels = axis_range(2, x.rank());
  const Tensor sums = gradient.sum(pixels);
  const Tensor moments = (gradient * (x.widened() - mean)).sum(pixels) * scale;
  const Tensor factor = weight ? weight->widened().along(1, x.rank()) : Tensor(1);
  const Sym count = floor_div(element_count(std::span(x.shape()).subspan(1)), groups);
  const auto group_mean = [&](Tensor y) {
    return per_channel(grouped(y * factor).sum({2})) / x.number(count);
  };
  const Tensor result = gradient * (scale * factor) - group_mean(sums) * scale +
                        (mean - x.widened()) * (group_mean(moments) * scale * scale);
  return {result.to(x.dtype()), parameter_gradient(moments, others, weight, x),
          parameter_gradient(sums, others, weight, x)};
}

/// The two sums that give the parameters' gradients also give the input's.
Tensors batch_norm_backward(Tensor gradient, Tensor x, MaybeTensor weight, MaybeTensor running_mean,
                            MaybeTensor running_variance, MaybeTensor batch_mean,
                            MaybeTensor batch_scale, bool training, double eps) {
  const Axes axes = all_but_channels(x);
  const auto per_channel = [&](const MaybeTensor& vector) {
    if (!vector) fail(ErrorKind::Value, "the statistics of the forward pass are needed");
    return vector->widened().along(1, x.rank());
  };
  const Tensor scale =
      training ? per_channel(batch_scale) : rsqrt(per_channel(running_variance) + eps);
  const Tensor centered = x.widened() - per_channel(training ? batch_mean : running_mean);
  gradient = gradient.widened();
  const Tensor bias_gradient = gradient.sum(axes);
  const Tensor weight_gradient = (gradient * centered).sum(axes) * scale;
  if (training) {
    Sym count = 1;
    for (const int axis : axes) count = count * x.size(axis);
    gradient = gradient - bias_gradient / x.number(count) -
               centered * (weight_gradient * scale / x.number(count));
  }
  const DType dtype = weight.value_or(x).dtype();
  return {(gradient * (weight ? scale * per_channel(weight) : scale)).to(x.dtype()),
          weight_gradient.squeeze(axes).to(dtype), bias_gradient.squeeze(axes).to(dtype)};
}

Tensors weight_norm_backward(Tensor gradient, Tensor direction, Tensor magnitude, Tensor norm,
                             int64_t dim) {
  Axes axes = axis_range(0, direction.rank());
  std::erase(axes, direction.axis(dim));
  const Tensor magnitude_gradient = (gradient * direction).sum(axes) / norm;
  return {(gradient - direction * (magnitude_gradient / norm)) * (magnitude / norm),
          magnitude_gradient};
}

}  // namespace

void declare_normalization_gradients(Family& ops) {
  ops.add(
      "native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, Tensor "
      "mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask) -> (Tensor, Tensor, "
      "Tensor)",
      layer_norm_backward,
      "t(2, 3, 19), t(2, 3, 19), [19], t(2, 3, 1), t(2, 3, 1, low=0, high=0.5), t(19), t(19), "
      "[True] * 3");
  ops.add(
      "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? "
      "weight, SymInt N, SymInt C, SymInt HxW, int group, bool[3] output_mask) -> (Tensor, Tensor, "
      "Tensor)",
      group_norm_backward,
      "t(2, 6, 5), t(2, 6, 5), t(2, 3), t(2, 3, low=0, high=0.5), t(6), 2, 6, 5, 3, [True] * 3");
  ops.add(
      "native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, Tensor? "
      "running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool train, "
      "float eps, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      batch_norm_backward,
      "t(4, 3, 5), t(4, 3, 5), t(3), None, None, t(3), t(3, low=0, high=0.5), True, 1e-5, [True] * "
      "3; t(4, 3), t(4, 3), t(3), t(3), t(3, low=1), t(0), t(0), False, 1e-5, [True] * 3");
  ops.add(
      "_weight_norm_interface_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor "
      "saved_norms, int dim) -> (Tensor, Tensor)",
      Compute::Widened, weight_norm_backward,
      "t(4, 3, 5), t(4, 3, 5), t(4, 1, 1), t(4, 1, 1, low=2).to(torch.promote_types(t().dtype, "
      "float32)), 0");
}

}  // namespace wootz::ops
