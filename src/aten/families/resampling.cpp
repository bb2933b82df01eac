// Resizing. Coordinates are computed in the precision and the order that eager uses, because they
// decide which pixel is nearest.
#include <algorithm>
#include <bit>
#include <cmath>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/contraction.h"
#include "tensor/filters.h"
#include "tensor/matrices.h"

namespace wootz::ops {
namespace {

using MaybeScale = std::optional<double>;
using Scales = std::vector<MaybeScale>;

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic };

/// One axis of a resize.
struct Resize {
  Tensor x;
  int axis = 0;
  Sym size;
  MaybeScale scale;
  bool align_corners = false;
  /// The sizes at which eager goes by their ratio after all.
  Sym ignores_scale = 0;

  Sym extent() const { return x.size(axis); }
  DType real() const { return is_floating(x.dtype()) ? widen(x.dtype()) : DType::Float64; }
  Tensor places() const { return arange(x.graph(), size).to(real()); }
  /// Input pixels for each output pixel.
  Tensor step() const { return step(real()); }
  Tensor step(DType dtype) const {
    if (align_corners) return x.number(extent() - 1).to(dtype) / x.number(max(size - 1, 1));
    const auto ratio = [&] { return x.number(extent()).to(dtype) / x.number(size); };
    if (!scale || *scale <= 0 || ignores_scale == 1) return ratio();
    const Tensor given = full(x.graph(), dtype, {}, 1 / *scale);
    return ignores_scale == 0
               ? given
               : where(truth(x.number(ignores_scale).to(DType::Int64)), ratio(), given);
  }
  Tensor pixels(Tensor index) const {
    return take_slices(x, axis, clamp(index, 0, x.number(extent() - 1)));
  }
};

Tensor resize_nearest(const Resize& resize, bool exact) {
  const Tensor x = resize.x;
  // With a power of two the float arithmetic is exact, so the result is a view.
  const int64_t factor =
      divide_exactly(resize.size, resize.extent()).value_or(0).as_constant().value_or(0);
  if (std::has_single_bit(static_cast<uint64_t>(factor)) &&
      (resize.ignores_scale == 1 || resize.scale.value_or(factor) == static_cast<double>(factor))) {
    Shape shape = x.shape();
    shape[resize.axis] = resize.size;
    Index position = coordinates(shape);
    position[resize.axis] = floor_div(position[resize.axis], factor);
    return x.view(shape, position);
  }
  const Tensor places = resize.places().to(DType::Float32) + (exact ? 0.5 : 0);
  return resize.pixels((places * resize.step(DType::Float32)).to(DType::Int64));
}

Tensor resize_by_taps(const Resize& resize, Filter filter) {
  const Tensor x = resize.x;
  Tensor source = resize.align_corners ? resize.places() * resize.step()
                                       : (resize.places() + 0.5) * resize.step() - 0.5;
  if (filter == Filter::Linear) source = maximum(source, 0);
  const Tensor whole = floor(source);
  const Tensors weights = tap_weights(filter == Filter::Cubic, source - whole);
  const Tensor first = whole.to(DType::Int64) - (std::ssize(weights) / 2 - 1);
  MaybeTensor sum;
  for (int tap = 0; tap < std::ssize(weights); ++tap) {
    const Tensor term = resize.pixels(first + tap) * weights[tap].along(resize.axis, x.rank());
    sum = sum ? *sum + term : term;
  }
  return sum.value_or(x);
}

/// Antialiasing widens the kernel by the step, so the weights form a matrix.
Tensor smooth_weights(const Resize& resize, Filter filter) {
  const Tensor step = resize.step();
  const Tensor centers = ((resize.places() + 0.5) * step).unsqueeze(1);
  const Tensor pixels = arange(resize.x.graph(), resize.extent()).to(resize.real());
  const Tensor t = abs((pixels - centers + 0.5) / maximum(step, 1));
  constexpr double kA = -0.5;
  const Tensor weights = filter == Filter::SmoothLinear
                             ? maximum(1 - t, 0)
                             : where(t < 1, cubic_near(t, kA), where(t < 2, cubic_far(t, kA), 0));
  return weights / weights.sum({1});
}

bool is_smooth(Filter filter) {
  return filter == Filter::SmoothLinear || filter == Filter::SmoothCubic;
}

/// [outputs, inputs]: the weight of each pixel of the axis in each of the result's.
Tensor weight_matrix(Resize resize, Filter filter) {
  if (is_smooth(filter)) return smooth_weights(resize, filter);
  const Tensor pixel = arange(resize.x.graph(), resize.extent());
  resize.x = (pixel.unsqueeze(1) == pixel).to(resize.real());
  resize.axis = 0;
  return resize_by_taps(resize, filter);
}

Tensor mix_pixels(Tensor x, int axis, Tensor weights) {
  return linear(x.move_axis(axis, -1), weights, std::nullopt).move_axis(-1, axis);
}

/// How many pixels a smoothing kernel spans before it is widened.
int64_t span_of(Filter filter) { return filter == Filter::SmoothLinear ? 2 : 4; }

/// [outputs, inputs]: whether eager's window for the output holds the pixel.
Tensor smooth_windows(const Resize& resize, Filter filter) {
  const Tensor step = resize.step();
  const Tensor centers = ((resize.places() + 0.5) * step).unsqueeze(1);
  const Tensor radius = maximum(step, 1) * (span_of(filter) / 2);
  const Tensor pixels = arange(resize.x.graph(), resize.extent()).to(resize.real());
  return (pixels >= floor(centers - radius + 0.5)) & (pixels < floor(centers + radius + 0.5));
}

/// At least the pixels in one output's window or, `transposed`, the windows that hold one pixel.
Sym smooth_band(const Resize& resize, Filter filter, bool transposed) {
  const int64_t span = span_of(filter);
  Sym from = max(resize.extent() - (resize.align_corners ? 1 : 0), 1);
  Sym to = max(resize.size - (resize.align_corners ? 1 : 0), 1);
  if (transposed) std::swap(from, to);
  Sym band = max(ceil_div(span * from, to), span);
  if (resize.scale > 0) {
    const double stretch = transposed ? *resize.scale : 1 / *resize.scale;
    band = max(band, Scalar(std::min(std::ceil(stretch * span), 0x1p31)).as_int());
  }
  return band + 2;
}

/// `x` times the transpose of `weights` along `axis`, but only within the `windows`, each at most
/// `band` long. A product with the whole matrix would spread a NaN or an infinity along the axis.
Tensor mix_in_windows(Tensor x, int axis, Tensor weights, Tensor windows, Sym band) {
  band = min(band, x.size(axis));
  const Tensor first = windows.to(DType::Int32).reduce(ReduceOp::ArgMax, {1});
  const Tensor index = minimum(first, x.number(x.size(axis) - band)) + arange(x.graph(), band);
  const auto of_band = [&](Tensor matrix) { return take_elements(matrix, 1, index).unsqueeze(-1); };
  // With the other axis of the image innermost, each pixel that is looked up is a whole row.
  Tensor rows = x.move_axis(axis, -2);
  if (!rows.value()->is<prim::Input>()) rows = stored(rows);
  const int line = x.rank() - 2;
  const Tensor pixels = take_slices(rows, line, index.flatten()).unflatten(line, index.shape());
  const Tensor terms = where(of_band(windows), pixels * of_band(weights), 0);
  return terms.sum({line + 1}).squeeze({line + 1}).move_axis(line, axis);
}

Tensor smooth(Tensor x, const Resize& resize, Filter filter, bool transposed = false) {
  const auto oriented = [&](Tensor matrix) { return transposed ? matrix.transpose(0, 1) : matrix; };
  return mix_in_windows(x, resize.axis, oriented(smooth_weights(resize, filter)),
                        oriented(smooth_windows(resize, filter)),
                        smooth_band(resize, filter, transposed));
}

/// Eager rounds the weights for bytes to as many places as leave the largest an int16.
Tensor resize_bytes(const Resize& resize, Filter filter) {
  constexpr int kMostPlaces = 22;
  const Tensor weights = weight_matrix(resize, filter);
  const Tensor largest = weights.reduce(ReduceOp::Max, {0, 1}).reshape({});
  const Tensor places =
      apply(ScalarOp::Ceil, apply(ScalarOp::Log2, (INT16_MAX + 0.5) / largest)) - 1;
  const Tensor unit = apply(ScalarOp::Exp2, minimum(places, kMostPlaces));
  const Tensor fixed = copy_sign(floor(abs(weights) * unit + 0.5), weights);
  const Sym band = is_smooth(filter) ? smooth_band(resize, filter, false) : 4;
  const Tensor sums =
      mix_in_windows(resize.x, resize.axis, fixed.to(DType::Int32), fixed != 0, band);
  const Tensor shift = minimum(places, kMostPlaces).to(DType::Int32);
  const Tensor rounded = apply(ScalarOp::ShiftRight, sums + (unit * 0.5).to(DType::Int32), shift);
  return clamp(rounded, 0, UINT8_MAX).to(DType::UInt8);
}

Tensor resize_by_weights(const Resize& resize, Filter filter) {
  if (resize.x.dtype() == DType::UInt8) return resize_bytes(resize, filter);
  require(is_floating(resize.x.dtype()), "only floats and uint8 can be interpolated");
  return is_smooth(filter) ? smooth(resize.x, resize, filter) : resize_by_taps(resize, filter);
}

Tensor resize(Tensor x, Filter filter, const Shape& sizes, bool align_corners,
              const Scales& scales) {
  require(std::ssize(sizes) + 2 == x.rank() && scales.size() == sizes.size(),
          "there must be a size for each spatial axis");
  const bool is_nearest = filter == Filter::Nearest || filter == Filter::NearestExact;
  // Eager's kernel for small images ignores the scale of an axis that stays or exactly doubles.
  const Sym is_small_image =
      filter == Filter::Nearest && sizes.size() == 2 ? less_equal(sizes[0] + sizes[1], 128) : 0;
  const bool copies_same_size = !is_nearest && (filter != Filter::Cubic || !is_floating(x.dtype()));
  // The last axis is smoothed in a transposed copy, which had better be small. Bytes are rounded
  // after each axis, and so must keep eager's order.
  Axes order = axis_range(2, x.rank());
  if (!is_smooth(filter) || !is_floating(x.dtype())) std::ranges::reverse(order);
  for (const int axis : order) {
    Resize along{x, axis, sizes[axis - 2], scales[axis - 2], align_corners};
    const Sym stays = equal(along.size, along.extent());
    const Sym doubles = equal(along.size, 2 * along.extent());
    const Sym ignores_scale =
        copies_same_size ? stays : logical_and(is_small_image, logical_or(stays, doubles));
    // Of dynamic sizes that can matter only with these scales.
    if (ignores_scale.is_constant() || (along.scale > 1 && along.scale < 3 && along.scale != 2))
      along.ignores_scale = ignores_scale;
    check(x.graph(), less(0, min(along.size, along.extent())),
          "the input and the output must not be empty");
    if (is_nearest) {
      x = resize_nearest(along, filter == Filter::NearestExact);
    } else if (along.size != along.extent() ||
               (filter == Filter::Cubic && is_floating(x.dtype()))) {
      x = resize_by_weights(along, filter);
    }
  }
  return x;
}

/// `floor(extent * scale)`, in integers where those give the same.
Sym scaled_size(Tensor x, const Sym& extent, double scale) {
  constexpr int64_t kDenominator = 1 << 10;
  if (extent.is_constant()) return Scalar(static_cast<double>(extent.offset()) * scale).as_int();
  const double numerator = scale * kDenominator;
  if (numerator == std::floor(numerator))
    return floor_div(extent * Scalar(numerator).as_int(), kDenominator);
  const Tensor size = (x.number(extent).to(DType::Float64) * scale).to(DType::Int64);
  return read_size(maximum(size, 0), {0, INT64_MAX},
                   Scalar(static_cast<double>(extent.hint()) * scale).as_int());
}

template <Filter Kind>
Tensor interpolate(Tensor x, const Shape& sizes, bool align_corners,
                   const std::vector<double>& scales) {
  if (scales.empty()) return resize(x, Kind, sizes, align_corners, Scales(sizes.size()));
  require(std::ssize(scales) + 2 == x.rank(), "there must be a scale for each spatial axis");
  Shape scaled;
  for (int d = 2; d < x.rank(); ++d) scaled.push_back(scaled_size(x, x.size(d), scales[d - 2]));
  return resize(x, Kind, scaled, align_corners, Scales(scales.begin(), scales.end()));
}

template <Filter Kind>
Tensor pick_nearest(Tensor x, const Shape& sizes, const std::vector<double>& scales) {
  return interpolate<Kind>(x, sizes, false, scales);
}

template <Filter Kind>
Tensor interpolate_2d(Tensor x, const Shape& sizes, bool align_corners, MaybeScale height,
                      MaybeScale width) {
  return resize(x, Kind, sizes, align_corners, {height, width});
}

/// The transpose of the resize of each axis.
template <Filter Kind>
Tensor interpolate_2d_backward(Tensor gradient, const Shape& sizes, const Shape& input_shape,
                               bool align_corners, MaybeScale height, MaybeScale width) {
  require(gradient.rank() == 4 && sizes.size() == 2 && input_shape.size() == 4,
          "expected a batch of images");
  const Tensor input = full(gradient.graph(), gradient.dtype(), input_shape, 0);
  for (const int axis : {2, 3}) {
    const Resize along{input, axis, sizes[axis - 2], axis == 2 ? height : width, align_corners};
    gradient = is_smooth(Kind)
                   ? smooth(gradient, along, Kind, /*transposed=*/true)
                   : mix_pixels(gradient, axis, weight_matrix(along, Kind).transpose(0, 1));
  }
  return gradient;
}

template <Filter Kind>
void declare_backward(Family& ops, std::string_view name) {
  ops.add(
      format("{}_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] input_size, bool "
             "align_corners, float? scales_h=None, float? scales_w=None) -> Tensor",
             name),
      Compute::Widened, interpolate_2d_backward<Kind>,
      "t(1, 2, 3, 7), [3, 7], [1, 2, 8, 4], False");
}

}  // namespace

void declare_resampling(Family& ops) {
  using enum Compute;
  using enum Filter;
  ops.add(
      "upsample_nearest1d.vec(Tensor input, SymInt[]? output_size, float[]? scale_factors) -> "
      "Tensor",
      pick_nearest<Nearest>, "t(1, 2, 7), [19], None; t(1, 2, 9), None, [0.6]");
  ops.add(
      "upsample_nearest2d.vec(Tensor input, SymInt[]? output_size, float[]? scale_factors) -> "
      "Tensor",
      pick_nearest<Nearest>,
      "t(1, 2, 7, 19), None, [2.1, 1.01]; t(1, 2, 4, 5), None, [2.0, 3.0]; t(1, 2, 4, 5), [7, 3], "
      "None");
  ops.add(
      "upsample_nearest3d.vec(Tensor input, SymInt[]? output_size, float[]? scale_factors) -> "
      "Tensor",
      pick_nearest<Nearest>, "t(1, 1, 2, 3, 4), None, [2.0, 1.0, 1.5]");
  ops.add(
      "_upsample_nearest_exact1d.vec(Tensor input, SymInt[]? output_size, float[]? scale_factors) "
      "-> Tensor",
      pick_nearest<NearestExact>, "t(1, 2, 7), [19], None");
  ops.add(
      "_upsample_nearest_exact2d.vec(Tensor input, SymInt[]? output_size, float[]? scale_factors) "
      "-> Tensor",
      pick_nearest<NearestExact>, "t(1, 2, 4, 5), [7, 3], None");
  ops.add(
      "_upsample_nearest_exact3d.vec(Tensor input, SymInt[]? output_size, float[]? scale_factors) "
      "-> Tensor",
      pick_nearest<NearestExact>, "t(1, 1, 2, 3, 4), None, [2.0, 1.0, 1.5]");
  ops.add(
      "upsample_nearest2d(Tensor self, SymInt[2] output_size, float? scales_h=None, float? "
      "scales_w=None) -> Tensor",
      [](Tensor x, const Shape& sizes, MaybeScale height, MaybeScale width) {
        return resize(x, Nearest, sizes, false, {height, width});
      },
      "t(1, 2, 4, 5), [6, 10]");
  ops.add(
      "upsample_linear1d.vec(Tensor input, SymInt[]? output_size, bool align_corners, float[]? "
      "scale_factors) -> Tensor",
      Widened, interpolate<Linear>, "t(1, 2, 7), [19], False, None; t(1, 2, 7), [1], True, None");
  ops.add(
      "upsample_bilinear2d.vec(Tensor input, SymInt[]? output_size, bool align_corners, float[]? "
      "scale_factors) -> Tensor",
      Widened, interpolate<Linear>,
      "t(1, 2, 4, 5), None, False, [2.0, 1.7]; t(1, 2, 4, 5), [7, 3], True, None");
  ops.add(
      "upsample_trilinear3d.vec(Tensor input, SymInt[]? output_size, bool align_corners, float[]? "
      "scale_factors) -> Tensor",
      Widened, interpolate<Linear>, "t(1, 1, 2, 3, 4), [3, 5, 4], False, None");
  ops.add(
      "upsample_bicubic2d.vec(Tensor input, SymInt[]? output_size, bool align_corners, float[]? "
      "scale_factors) -> Tensor",
      Widened, interpolate<Cubic>,
      "t(1, 2, 4, 5), None, False, [2.0, 1.1]; t(1, 2, 4, 5), [7, 3], True, None");
  ops.add(
      "_upsample_bilinear2d_aa.vec(Tensor input, SymInt[]? output_size, bool align_corners, "
      "float[]? scale_factors) -> Tensor",
      Widened, interpolate<SmoothLinear>, "t(1, 2, 9, 5), [4, 8], False, None");
  ops.add(
      "_upsample_bicubic2d_aa.vec(Tensor input, SymInt[]? output_size, bool align_corners, "
      "float[]? scale_factors) -> Tensor",
      Widened, interpolate<SmoothCubic>, "t(1, 2, 9, 5), [4, 8], False, None");
  ops.add(
      "upsample_bilinear2d(Tensor self, SymInt[2] output_size, bool align_corners, float? "
      "scales_h=None, float? scales_w=None) -> Tensor",
      Widened, interpolate_2d<Linear>, "t(1, 2, 4, 5), [6, 7], False");
  ops.add(
      "upsample_bicubic2d(Tensor self, SymInt[2] output_size, bool align_corners, float? "
      "scales_h=None, float? scales_w=None) -> Tensor",
      Widened, interpolate_2d<Cubic>, "t(1, 2, 4, 5), [6, 7], False");
  ops.add(
      "_upsample_bilinear2d_aa(Tensor self, SymInt[2] output_size, bool align_corners, float? "
      "scales_h=None, float? scales_w=None) -> Tensor",
      Widened, interpolate_2d<SmoothLinear>, "t(1, 2, 9, 8), [3, 5], True");
  ops.add(
      "_upsample_bicubic2d_aa(Tensor self, SymInt[2] output_size, bool align_corners, float? "
      "scales_h=None, float? scales_w=None) -> Tensor",
      Widened, interpolate_2d<SmoothCubic>, "t(1, 2, 9, 8), [3, 5], False");
  declare_backward<Linear>(ops, "upsample_bilinear2d");
  declare_backward<Cubic>(ops, "upsample_bicubic2d");
  declare_backward<SmoothLinear>(ops, "_upsample_bilinear2d_aa");
  declare_backward<SmoothCubic>(ops, "_upsample_bicubic2d_aa");
}

}  // namespace wootz::ops
