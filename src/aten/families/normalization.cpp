// Softmax, and the norms of layers, groups, batches and weights.

#include "aten/families/families.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

template <auto Normalize>
Tensor along_dim(Tensor x, int64_t dim, std::optional<DType> dtype) {
  x = x.to(dtype.value_or(x.dtype()));
  return Normalize(x.widened(), axes_of(x, {dim})).to(x.dtype());
}

template <auto Normalize>
Tensor along_dim_widening(Tensor x, int64_t dim, bool half_to_float) {
  return along_dim<Normalize>(x, dim, half_to_float ? DType::Float32 : x.dtype());
}

/// Gives zeros where `softmax` would give NaN because every element is masked.
Tensor safe_softmax(Tensor x, const Axes& axes) {
  return where(x.reduce(ReduceOp::Max, axes) == -kInfinity, 0, softmax(x, axes));
}

Tensor affine(Tensor x, MaybeTensor weight, MaybeTensor bias) {
  if (weight) x = x * *weight;
  return bias ? x + *bias : x;
}

MaybeTensor per_channel(MaybeTensor vector, int rank) {
  return vector ? MaybeTensor(vector->along(1, rank)) : std::nullopt;
}

Axes trailing_axes(Tensor x, const Shape& sizes) {
  const int first = x.rank() - static_cast<int>(sizes.size());
  require(first >= 0 && !sizes.empty(), "the tensor must end with the shape {}", sizes);
  for (int d = first; d < x.rank(); ++d) {
    check(x.graph(), equal(x.size(d), sizes[d - first]), "the tensor must end with the shape {}",
          sizes);
  }
  return axis_range(first, x.rank());
}

Tensors native_layer_norm(Tensor x, const Shape& sizes, MaybeTensor weight, MaybeTensor bias,
                          Tensor eps) {
  const Moments statistics = moments(x, trailing_axes(x, sizes));
  const Tensor scale = rsqrt(statistics.variance + eps);
  return {affine(statistics.centered * scale, weight, bias), statistics.mean, scale};
}

Tensor rms_norm(Tensor x, const Shape& sizes, MaybeTensor weight, std::optional<double> eps) {
  const Tensor mean_square = (x * x).mean(trailing_axes(x, sizes));
  return affine(x * rsqrt(mean_square + eps.value_or(epsilon(x.dtype()))), weight, std::nullopt);
}

Tensors normalize_groups(Tensor x, int64_t groups, MaybeTensor weight, MaybeTensor bias,
                         Tensor eps) {
  require(x.rank() >= 2 && groups > 0, "the input needs a channel axis, and at least one group");
  const Tensor grouped = x.unflatten(1, {groups, floor_div(x.size(1), groups)});
  const Axes axes = axis_range(2, grouped.rank());
  const Moments statistics = moments(grouped, axes);
  const Tensor scale = rsqrt(statistics.variance + eps);
  return {affine((statistics.centered * scale).reshape(x.shape()), per_channel(weight, x.rank()),
                 per_channel(bias, x.rank())),
          statistics.mean.squeeze(axes), scale.squeeze(axes)};
}

/// One multiplication and one addition for each element, so that a convolution can absorb them.
Tensor normalize_by(Tensor x, MaybeTensor weight, MaybeTensor bias, MaybeTensor mean,
                    MaybeTensor variance, double eps) {
  if (!mean || !variance) fail(ErrorKind::Value, "running statistics are needed in eval mode");
  require(x.rank() >= 2, "the input needs a channel axis");
  const Tensor scale = affine(rsqrt(*variance + eps), weight, std::nullopt);
  const Tensor shift = bias.value_or(0) - *mean * scale;
  return x * scale.along(1, x.rank()) + shift.along(1, x.rank());
}

/// Normalises by the statistics of `x` itself, and moves the running ones towards them.
Tensors normalize_and_track(Tensor x, const Axes& axes, MaybeTensor weight, MaybeTensor bias,
                            Writable mean, Writable variance, double momentum, double eps) {
  const Moments statistics = moments(x, axes);
  const auto per_batch = [](Tensor statistic) { return statistic.mean({0}).flatten(); };
  const auto track = [&](Writable running, Tensor value) {
    if (const MaybeTensor old = running.read())
      running.write(per_batch(value) * momentum + *old * (1 - momentum));
  };
  track(mean, statistics.mean);
  track(variance, moments(x, axes, 1).variance);
  const Tensor scale = rsqrt(statistics.variance + eps);
  return {affine(statistics.centered * scale, per_channel(weight, x.rank()),
                 per_channel(bias, x.rank())),
          per_batch(statistics.mean), per_batch(scale)};
}

Tensors batch_norm_inference(Tensor x, MaybeTensor weight, MaybeTensor bias, MaybeTensor mean,
                             MaybeTensor variance, double /*momentum*/, double eps) {
  const Tensor nothing = full(x.graph(), x.dtype(), {0}, 0);
  return {normalize_by(x, weight, bias, mean, variance, eps), nothing, nothing};
}

Tensors native_batch_norm(Tensor x, MaybeTensor weight, MaybeTensor bias, Writable mean,
                          Writable variance, bool training, double momentum, double eps) {
  if (!training)
    return batch_norm_inference(x, weight, bias, mean.read(), variance.read(), momentum, eps);
  require(x.rank() >= 2, "the input needs a channel axis");
  Axes axes = axis_range(0, x.rank());
  std::erase(axes, 1);
  return normalize_and_track(x, axes, weight, bias, mean, variance, momentum, eps);
}

Tensors batch_norm_untracked(Tensor x, MaybeTensor weight, MaybeTensor bias, bool training,
                             double momentum, double eps) {
  Argument none;
  return native_batch_norm(x, weight, bias, Writable(none), Writable(none), training, momentum,
                           eps);
}

Tensors batch_norm_functional(Tensor x, MaybeTensor weight, MaybeTensor bias, Tensor mean,
                              Tensor variance, bool training, double momentum, double eps) {
  Argument new_mean{mean};
  Argument new_variance{variance};
  Tensors results = native_batch_norm(x, weight, bias, Writable(new_mean), Writable(new_variance),
                                      training, momentum, eps);
  results.push_back(*new_mean.as<Tensor>());
  results.push_back(*new_variance.as<Tensor>());
  return results;
}

Tensor instance_norm(Tensor x, MaybeTensor weight, MaybeTensor bias, Writable mean,
                     Writable variance, bool use_input_statistics, double momentum, double eps) {
  if (!use_input_statistics)
    return normalize_by(x, weight, bias, mean.read(), variance.read(), eps);
  require(x.rank() >= 3, "the input needs batch, channel and spatial axes");
  return normalize_and_track(x, axis_range(2, x.rank()), weight, bias, mean, variance, momentum,
                             eps)[0];
}

/// A `dim` of -1 means one norm for the whole tensor.
Tensors weight_norm(Tensor direction, Tensor magnitude, int64_t dim) {
  Axes axes = axis_range(0, direction.rank());
  if (dim != -1) std::erase(axes, direction.axis(dim));
  const Tensor norm = vector_norm(direction, 2, axes);
  return {direction * (magnitude / norm), norm};
}

Tensor cosine_similarity(Tensor a, Tensor b, int64_t dim, double eps) {
  const Shape shape = broadcast_shapes({a, b});
  const auto unit = [&](Tensor x) {
    x = x.broadcast_to(shape);
    return x / maximum(vector_norm(x, 2, axes_of(x, {dim})), eps);
  };
  const Tensor products = unit(a) * unit(b);
  const Axes axes = axes_of(products, {dim});
  return products.sum(axes).squeeze(axes);
}

}  // namespace

void declare_normalization(Family& ops) {
  using enum Compute;
  ops.all_with(Trait::AlongDims);
  ops.add("softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", along_dim<softmax>,
          "; dim=0; dtype=float64; t(), 0; t(3, 0).float()");
  ops.add("_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
          along_dim_widening<softmax>, "; t(3, 19).masked_fill(mask(3, 1), -inf)");
  ops.add("_safe_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          along_dim<safe_softmax>, "t(8, 19).masked_fill(mask(8, 1), -inf)");
  ops.add("log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
          along_dim<log_softmax>, "; dim=0");
  ops.add("_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
          along_dim_widening<log_softmax>);

  ops.add(
      "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
      "float eps=1e-05, bool cudnn_enable=True) -> Tensor",
      Widened,
      [](Tensor x, const Shape& sizes, MaybeTensor weight, MaybeTensor bias, Tensor eps) {
        return native_layer_norm(x, sizes, weight, bias, eps)[0];
      },
      "t(3, 19), [19], t(19), t(19); t(2, 3, 5), [3, 5]");
  ops.add(
      "native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, "
      "float eps) -> (Tensor, Tensor, Tensor)",
      Widened, native_layer_norm, "t(3, 19), [19], t(19), None, 1e-5");
  ops.add(
      "rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None) -> "
      "Tensor",
      Widened, rms_norm, "t(3, 19), [19], t(19), 1e-6; t(2, 3, 5), [3, 5]");
  ops.add(
      "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float "
      "eps=1e-05, bool cudnn_enabled=True) -> Tensor",
      Widened,
      [](Tensor x, int64_t groups, MaybeTensor weight, MaybeTensor bias, Tensor eps) {
        return normalize_groups(x, groups, weight, bias, eps)[0];
      },
      "t(2, 6, 3, 5), 2, t(6), t(6); t(2, 6, 7), 6");
  ops.add(
      "native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, SymInt "
      "HxW, int group, float eps) -> (Tensor, Tensor, Tensor)",
      Widened,
      [](Tensor x, MaybeTensor weight, MaybeTensor bias, Ignored, Ignored, Ignored, int64_t groups,
         Tensor eps) { return normalize_groups(x, groups, weight, bias, eps); },
      "t(2, 6, 5), t(6), t(6), 2, 6, 5, 3, 1e-5");

  const auto running = [](std::string_view mode) {
    return format("t(4, 3, 5), t(3), t(3), t(3), t(3, low=1), {}", mode);
  };
  ops.add(
      "batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
      "running_var, bool training, float momentum, float eps, bool cudnn_enabled) -> Tensor",
      Widened,
      [](Tensor x, MaybeTensor weight, MaybeTensor bias, Writable mean, Writable variance,
         bool training, double momentum, double eps) {
        if (x.numel() == 0) return x;
        return native_batch_norm(x, weight, bias, mean, variance, training, momentum, eps)[0];
      },
      running("False, 0.1, 1e-5; ") +
          running("True, 0.1, 1e-5; t(0, 3), None, None, t(3), t(3), True, 0.1, 1e-5"));
  ops.add(
      "native_batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
      "running_var, bool training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
      Widened, native_batch_norm,
      running("True, 0.1, 1e-5; t(2, 1), t(1), t(1), t(1), t(1, low=1), True, 0.5, 1e-5"));
  ops.add(
      "_native_batch_norm_legit(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!) "
      "running_mean, Tensor(b!) running_var, bool training, float momentum, float eps) -> (Tensor, "
      "Tensor, Tensor)",
      Widened, native_batch_norm, running("True, 0.1, 1e-5"));
  ops.add(
      "_native_batch_norm_legit_functional(Tensor input, Tensor? weight, Tensor? bias, Tensor "
      "running_mean, Tensor running_var, bool training, float momentum, float eps) -> (Tensor, "
      "Tensor, Tensor, Tensor running_mean_out, Tensor running_var_out)",
      Widened, batch_norm_functional,
      "t(4, 3, 5).float(), None, None, t(3).float(), t(3, low=1).float(), True, 0.1, 1e-5");
  ops.add(
      "_native_batch_norm_legit_no_training(Tensor input, Tensor? weight, Tensor? bias, Tensor "
      "running_mean, Tensor running_var, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
      Widened, batch_norm_inference, running("0.1, 1e-5"));
  ops.add(
      "_native_batch_norm_legit.no_stats(Tensor input, Tensor? weight, Tensor? bias, bool "
      "training, float momentum, float eps) -> (Tensor, Tensor, Tensor)",
      Widened, batch_norm_untracked, "t(4, 3, 5), t(3), None, True, 0.1, 1e-5");
  ops.add(
      "_batch_norm_with_update(Tensor input, Tensor? weight, Tensor? bias, Tensor(a!) "
      "running_mean, Tensor(b!) running_var, float momentum, float eps) -> (Tensor, Tensor, "
      "Tensor, Tensor)",
      Widened,
      [](Tensor x, MaybeTensor weight, MaybeTensor bias, Writable mean, Writable variance,
         double momentum, double eps) {
        Tensors results = native_batch_norm(x, weight, bias, mean, variance, true, momentum, eps);
        results.push_back(full(x.graph(), DType::UInt8, {0}, 0));  // only cuDNN reserves memory
        return results;
      },
      running("0.1, 1e-5"));
  ops.add(
      "instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
      "running_var, bool use_input_stats, float momentum, float eps, bool cudnn_enabled) -> Tensor",
      Widened, instance_norm, running("False, 0.1, 1e-5; ") + running("True, 0.1, 1e-5"));

  ops.add(
      "_weight_norm(Tensor v, Tensor g, int dim=0) -> Tensor", Widened,
      [](Tensor direction, Tensor magnitude, int64_t dim) {
        return weight_norm(direction, magnitude, dim)[0];
      },
      "t(4, 3, 5), t(4, 1, 1); t(4, 3, 5), t(1, 1, 5), 2");
  ops.add(
      "_weight_norm_interface(Tensor v, Tensor g, int dim=0) -> (Tensor, Tensor)",
      [](Tensor direction, Tensor magnitude, int64_t dim) {
        const Tensors results = weight_norm(direction.widened(), magnitude.widened(), dim);
        return Tensors{results[0].to(direction.dtype()), results[1].reshape(magnitude.shape())};
      },
      "t(4, 3, 5).float(), t(4, 1, 1).float()");
  ops.add("cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor", Floating,
          cosine_similarity, "t(3, 19), t(1, 19)");
}

}  // namespace wootz::ops
