// Sampling images at the points of a grid, and its backward form.
#include <utility>
#include <vector>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/filters.h"

namespace wootz::ops {
namespace {

// ATen's numbers for the modes.
constexpr int64_t kBilinear = 0;
constexpr int64_t kNearest = 1;
constexpr int64_t kZeros = 0;
constexpr int64_t kReflection = 2;

struct Tap {
  Tensor pixel;  // a float, which may lie outside the axis
  Tensor weight;
  Tensor slope;  // of the weight, by the grid's coordinate
};

struct GridAxis {
  Tensor size;  // as a float
  int64_t padding = kZeros;
  bool align_corners = false;

  /// The point that padding shows at `source`, and its derivative by that.
  std::pair<Tensor, Tensor> confine(Tensor source) const {
    Tensor slope = full_like(source, 1);
    if (padding == kZeros) return {source, slope};
    if (padding == kReflection) {
      const double low = align_corners ? 0 : -0.5;
      const Tensor period = (align_corners ? size - 1 : size) * 2;
      const Tensor phase = abs(source - low) % period;
      slope = where((source < low) == (phase < period / 2), -slope, slope);
      source = where(period == 0, 0, minimum(phase, period - phase) + low);
    }
    return {clamp(where(is_nan(source), 0, source), 0, size - 1),
            where((source > 0) & (source < size - 1), slope, 0)};
  }

  std::vector<Tap> taps(Tensor coordinate, int64_t mode) const {
    const Tensor scale = (align_corners ? size - 1 : size) / 2;
    Tensor source = align_corners ? (coordinate + 1) * scale : (coordinate + 1) * scale - 0.5;
    const auto [confined, slope] = confine(source);
    if (mode == kNearest) return {{apply(ScalarOp::Round, confined), 1, 0}};
    const bool is_cubic = mode != kBilinear;
    if (!is_cubic) source = confined;
    const Tensor whole = floor(source);
    const Tensors weights = tap_weights(is_cubic, source - whole);
    const Tensors slopes = tap_slopes(is_cubic, source - whole);
    std::vector<Tap> result;
    for (int tap = 0; tap < std::ssize(weights); ++tap) {
      result.push_back({is_cubic ? confine(whole + (tap - 1)).first : whole + tap, weights[tap],
                        slopes[tap] * (is_cubic ? scale : scale * slope)});
    }
    return result;
  }
};

/// One tap along each axis, for every element of the result.
struct Corner {
  Selection pixels;
  Tensor is_inside;
  Tensor weight;
  Tensors slopes;  // of the weight, by each coordinate

  Tensor read(Tensor x) const { return where(is_inside, pixels.read(x), 0); }
};

std::vector<Corner> corners_of(Tensor x, Tensor grid, int64_t mode, int64_t padding,
                               bool align_corners) {
  const int rank = x.rank() - 2;
  require((rank == 2 || rank == 3) && grid.rank() == x.rank() && grid.size(-1) == rank,
          "the grid must hold a point for each place of the output");
  check(x.graph(), equal(x.size(0), grid.size(0)), "the input and the grid differ in batch size");
  Shape shape{x.size(0), x.size(1)};
  shape.insert(shape.end(), grid.shape().begin() + 1, grid.shape().end() - 1);
  std::vector<Corner> corners{{{shape, {}, {coordinates(shape), axis_range(2, x.rank())}},
                               true,
                               full(x.graph(), x.dtype(), {}, 1),
                               {}}};
  for (int d = 0; d < rank; ++d) {
    const GridAxis axis{x.number(x.size(d + 2)).to(x.dtype()), padding, align_corners};
    std::vector<Corner> extended;
    for (const Tap& tap : axis.taps(grid.select(-1, rank - 1 - d).unsqueeze(1), mode)) {
      const Tensor is_inside = (tap.pixel >= 0) & (tap.pixel < axis.size);
      const Tensor index = where(is_inside, tap.pixel, 0).to(DType::Int64).broadcast_to(shape);
      for (Corner corner : corners) {
        corner.pixels.indices.push_back(index);
        corner.is_inside = corner.is_inside & is_inside;
        for (Tensor& slope : corner.slopes) slope = slope * tap.weight;
        corner.slopes.insert(corner.slopes.begin(), corner.weight * tap.slope);
        corner.weight = corner.weight * tap.weight;
        extended.push_back(std::move(corner));
      }
    }
    corners = std::move(extended);
  }
  return corners;
}

Tensor grid_sample(Tensor x, Tensor grid, int64_t mode, int64_t padding, bool align_corners) {
  Tensor sum = 0;
  for (const Corner& corner : corners_of(x, grid, mode, padding, align_corners))
    sum = sum + corner.read(x) * corner.weight;
  return sum;
}

Tensors grid_sample_backward(Tensor gradient, Tensor x, Tensor grid, int64_t mode, int64_t padding,
                             bool align_corners) {
  Tensor of_input = full_like(x, 0);
  Tensors slopes;
  for (const Corner& corner : corners_of(x, grid, mode, padding, align_corners)) {
    of_input = corner.pixels.write(of_input, where(corner.is_inside, gradient * corner.weight, 0),
                                   ScalarOp::Add);
    const Tensor pixel = corner.read(x);
    slopes.resize(corner.slopes.size(), 0);
    for (size_t d = 0; d < slopes.size(); ++d) slopes[d] = slopes[d] + pixel * corner.slopes[d];
  }
  for (Tensor& slope : slopes) slope = (slope * gradient).sum({1}).squeeze({1});
  return {of_input, stack(slopes, -1)};
}

Tensor affine_grid(Tensor theta, const Shape& sizes, bool align_corners) {
  support_only(is_floating(theta.dtype()) || is_signed_integer(theta.dtype()),
               "{} cannot hold a grid's negative coordinates", theta.dtype());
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

void declare_grid_sampling(Family& ops) {
  using enum Compute;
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
  constexpr auto kBackward =
      "_backward(Tensor grad_output, Tensor input, Tensor grid, int interpolation_mode, int "
      "padding_mode, bool align_corners, bool[2] output_mask) -> (Tensor, Tensor)";
  ops.add(format("grid_sampler_2d{}", kBackward), Widened, grid_sample_backward,
          format("t(2, 3, 3, 6), {0}, 0, 1, False, {1}; t(2, 3, 3, 6), {0}, 1, 0, False, {1}",
                 image, "[True, True]"));
  ops.add(format("grid_sampler_3d{}", kBackward), Widened, grid_sample_backward,
          "t(1, 2, 2, 3, 3), t(1, 2, 3, 4, 5), t(1, 2, 3, 3, 3, low=-1.5, high=1.5), 0, 2, False, "
          "[True, True]");
}

}  // namespace wootz::ops
