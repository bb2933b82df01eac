// Resizing, and sampling at the points of a grid. Coordinates are computed in the precision and
// the order that eager uses, because they decide which pixel is nearest.
#include <bit>
#include <cmath>

#include "ops/addressing.h"
#include "ops/contraction.h"
#include "ops/families/families.h"

namespace wootz::ops {
namespace {

using MaybeScale = std::optional<double>;
using Scales = std::vector<MaybeScale>;

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic, SmoothLinear, SmoothCubic };

/// Keys' cubic kernel, at a distance of at most 1 and of 1 to 2.
Tensor cubic_near(Tensor t, double a) { return ((a + 2) * t - (a + 3)) * t * t + 1; }
Tensor cubic_far(Tensor t, double a) { return ((a * t - 5 * a) * t + 8 * a) * t - 4 * a; }

/// The weights of the pixels around a point that lies `fraction` past one of them.
Tensors tap_weights(Filter filter, Tensor fraction) {
  if (filter == Filter::Linear) return {1 - fraction, fraction};
  constexpr double kA = -0.75;
  return {cubic_far(fraction + 1, kA), cubic_near(fraction, kA), cubic_near(1 - fraction, kA),
          cubic_far(2 - fraction, kA)};
}

/// One axis of a resize.
struct Resize {
  Tensor x;
  int axis = 0;
  Sym size;
  MaybeScale scale;
  bool align_corners = false;

  Sym extent() const { return x.size(axis); }
  DType real() const { return widen(floating(x.dtype())); }
  Tensor places() const { return arange(x.graph(), size).to(real()); }
  /// Input pixels for each output pixel.
  Tensor step() const {
    if (align_corners) return x.number(extent() - 1).to(real()) / x.number(max(size - 1, 1));
    if (scale && *scale > 0) return full(x.graph(), real(), {}, 1 / *scale);
    return x.number(extent()).to(real()) / x.number(size);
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
      resize.scale.value_or(factor) == static_cast<double>(factor)) {
    Shape shape = x.shape();
    shape[resize.axis] = resize.size;
    Index position = coordinates(shape);
    position[resize.axis] = floor_div(position[resize.axis], factor);
    return x.view(shape, position);
  }
  const Tensor places = resize.places().to(DType::Float32) + (exact ? 0.5 : 0);
  return resize.pixels((places * resize.step()).to(DType::Int64));
}

Tensor resize_by_taps(const Resize& resize, Filter filter) {
  const Tensor x = resize.x;
  Tensor source = resize.align_corners ? resize.places() * resize.step()
                                       : (resize.places() + 0.5) * resize.step() - 0.5;
  if (filter == Filter::Linear) source = maximum(source, 0);
  const Tensor whole = floor(source);
  const Tensors weights = tap_weights(filter, source - whole);
  const Tensor first = whole.to(DType::Int64) - (std::ssize(weights) / 2 - 1);
  MaybeTensor sum;
  for (int tap = 0; tap < std::ssize(weights); ++tap) {
    const Tensor term = resize.pixels(first + tap) * weights[tap].along(resize.axis, x.rank());
    sum = sum ? *sum + term : term;
  }
  return sum.value_or(x);
}

/// Antialiasing widens the kernel by the step, so the weights form a matrix.
Tensor resize_smoothly(const Resize& resize, Filter filter) {
  const Tensor step = resize.step();
  const Tensor centers = ((resize.places() + 0.5) * step).unsqueeze(1);
  const Tensor pixels = arange(resize.x.graph(), resize.extent()).to(resize.real());
  const Tensor t = abs((pixels - centers + 0.5) / maximum(step, 1));
  constexpr double kA = -0.5;
  const Tensor weights = filter == Filter::SmoothLinear
                             ? maximum(1 - t, 0)
                             : where(t < 1, cubic_near(t, kA), where(t < 2, cubic_far(t, kA), 0));
  return linear(resize.x.move_axis(resize.axis, -1), weights / weights.sum({1}), std::nullopt)
      .move_axis(-1, resize.axis);
}

Tensor resize(Tensor x, Filter filter, const Shape& sizes, bool align_corners,
              const Scales& scales) {
  require(std::ssize(sizes) + 2 == x.rank() && scales.size() == sizes.size(),
          "there must be a size for each spatial axis");
  const bool is_nearest = filter == Filter::Nearest || filter == Filter::NearestExact;
  support_only(is_nearest || is_floating(x.dtype()), "only floats can be interpolated");
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const Resize along{x, axis, sizes[axis - 2], scales[axis - 2], align_corners};
    check(x.graph(), less(0, min(along.size, along.extent())),
          "the input and the output must not be empty");
    if (is_nearest) {
      x = resize_nearest(along, filter == Filter::NearestExact);
    } else if (along.size != along.extent() || (filter == Filter::Cubic && along.scale)) {
      const bool is_smooth = filter == Filter::SmoothLinear || filter == Filter::SmoothCubic;
      x = is_smooth ? resize_smoothly(along, filter) : resize_by_taps(along, filter);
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

/// One axis of `grid_sample`.
struct GridAxis {
  // ATen's numbers for the modes.
  static constexpr int64_t kBilinear = 0;
  static constexpr int64_t kNearest = 1;
  static constexpr int64_t kZeros = 0;
  static constexpr int64_t kReflection = 2;

  struct Tap {
    Tensor pixel;  // a float, which may lie outside the axis
    Tensor weight;
  };

  Tensor size;  // as a float
  int64_t padding = kZeros;
  bool align_corners = false;

  Tensor confine(Tensor source) const {
    if (padding == kZeros) return source;
    if (padding == kReflection) {
      const double low = align_corners ? 0 : -0.5;
      const Tensor period = (align_corners ? size - 1 : size) * 2;
      const Tensor phase = abs(source - low) % period;
      source = where(period == 0, 0, minimum(phase, period - phase) + low);
    }
    return clamp(where(is_nan(source), 0, source), 0, size - 1);
  }

  std::vector<Tap> taps(Tensor coordinate, int64_t mode) const {
    Tensor source =
        align_corners ? (coordinate + 1) * ((size - 1) / 2) : (coordinate + 1) * (size / 2) - 0.5;
    if (mode == kNearest) return {{apply(ScalarOp::Round, confine(source)), 1}};
    if (mode == kBilinear) source = confine(source);
    const Tensor whole = floor(source);
    const Tensors weights =
        tap_weights(mode == kBilinear ? Filter::Linear : Filter::Cubic, source - whole);
    std::vector<Tap> result;
    for (int tap = 0; tap < std::ssize(weights); ++tap) {
      result.push_back(
          {mode == kBilinear ? whole + tap : confine(whole + (tap - 1)), weights[tap]});
    }
    return result;
  }
};

Tensor grid_sample(Tensor x, Tensor grid, int64_t mode, int64_t padding, bool align_corners) {
  const int rank = x.rank() - 2;
  require((rank == 2 || rank == 3) && grid.rank() == x.rank() && grid.size(-1) == rank,
          "the grid must hold a point for each place of the output");
  check(x.graph(), equal(x.size(0), grid.size(0)), "the input and the grid differ in batch size");
  struct Corner {
    Tensors indices;
    Tensor weight = 1.0;
    Tensor is_inside = true;
  };
  std::vector<Corner> corners(1);
  for (int d = 0; d < rank; ++d) {
    const GridAxis axis{x.number(x.size(d + 2)).to(x.dtype()), padding, align_corners};
    std::vector<Corner> extended;
    for (const auto& [pixel, weight] :
         axis.taps(grid.select(-1, rank - 1 - d).unsqueeze(1), mode)) {
      const Tensor is_inside = (pixel >= 0) & (pixel < axis.size);
      for (Corner corner : corners) {
        corner.indices.push_back(where(is_inside, pixel, 0).to(DType::Int64));
        extended.push_back(
            {corner.indices, corner.weight * weight.in(x.graph()), corner.is_inside & is_inside});
      }
    }
    corners = std::move(extended);
  }
  Shape shape{x.size(0), x.size(1)};
  shape.insert(shape.end(), grid.shape().begin() + 1, grid.shape().end() - 1);
  Tensor sum = 0;
  for (const Corner& corner : corners) {
    Selection selection{shape, {}, {coordinates(shape), axis_range(2, x.rank())}};
    for (const Tensor index : corner.indices)
      selection.indices.push_back(index.broadcast_to(shape));
    sum = sum + where(corner.is_inside, selection.read(x), 0) * corner.weight;
  }
  return sum;
}

Tensor affine_grid(Tensor theta, const Shape& sizes, bool align_corners) {
  const int rank = static_cast<int>(sizes.size()) - 2;
  require((rank == 2 || rank == 3) && theta.rank() == 3 && theta.size(1) == rank &&
              theta.size(2) == rank + 1,
          "theta must hold a matrix of [{}, {}] for each image", rank, rank + 1);
  for (int d = 0; d < rank; ++d) theta = theta.unsqueeze(1);
  Tensor grid = theta.select(-1, rank);
  for (int d = 0; d < rank; ++d) {
    const Sym& size = sizes[d + 2];
    check(theta.graph(), less(0, size), "the sizes must be positive");
    const Tensor twice_from_center =
        iota(theta.graph(), {size}, 2 * Sym::variable(0, size) + 1 - size);
    const Tensor coordinate =
        twice_from_center.to(theta.dtype()) / theta.number(align_corners ? max(size - 1, 1) : size);
    grid = grid + coordinate.along(d, rank + 1) * theta.select(-1, rank - 1 - d);
  }
  return grid;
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
      pick_nearest<Nearest>, "t(1, 2, 4, 5), None, [2.0, 3.0]; t(1, 2, 4, 5), [7, 3], None");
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

  const char* image = "t(2, 3, 4, 5), t(2, 3, 6, 2, low=-1.5, high=1.5)";
  ops.add(
      "grid_sampler(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool "
      "align_corners) -> Tensor",
      Widened, grid_sample, format("{0}, 0, 0, False; {0}, 1, 1, True; {0}, 2, 2, False", image));
  ops.add(
      "grid_sampler_2d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool "
      "align_corners) -> Tensor",
      Widened, grid_sample, format("{0}, 0, 2, True; {0}, 2, 0, True", image));
  ops.add(
      "grid_sampler_3d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool "
      "align_corners) -> Tensor",
      Widened, grid_sample, "t(1, 2, 3, 4, 5), t(1, 2, 2, 3, 3, low=-1.5, high=1.5), 0, 1, False");
  ops.add("affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor",
          Widened, affine_grid,
          "t(2, 2, 3), [2, 1, 4, 5], False; t(1, 3, 4), [1, 1, 2, 3, 4], True");
}

}  // namespace wootz::ops
