// torchvision's operators for detection. Images are read with their channels innermost, so that a
// pixel is one row of a table.
#include <cfloat>
#include <cmath>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/bags.h"
#include "tensor/contraction.h"
#include "tensor/matrices.h"

namespace wootz::ops {
namespace {

/// Along one axis of one bin. It keeps the count of a damaged box within int64.
constexpr int64_t kMostSamples = 1 << 15;

Tensor non_maximum_suppression(Tensor boxes, Tensor scores, double threshold) {
  require(boxes.rank() == 2 && scores.rank() == 1 && is_floating(boxes.dtype()),
          "expected a matrix of boxes and a vector of scores");
  check(boxes.graph(), logical_and(equal(boxes.size(1), 4), equal(boxes.size(0), scores.size(0))),
        "each box needs four coordinates and a score");
  boxes = boxes.widened();
  // Eager compares a float32 share with the float64 threshold.
  if (const auto rounded = static_cast<float>(threshold);
      boxes.dtype() == DType::Float32 && rounded > threshold)
    threshold = std::nextafter(rounded, -FLT_MAX);
  const Tensor order = scores.wrap(scores.graph().argsort(scores.widened().value(), 0, true));
  const Tensor stays = routine(
      prim::RoutineKind::SuppressOverlaps,
      {transposed(take_slices(boxes, 0, order)), full(boxes.graph(), boxes.dtype(), {}, threshold)},
      {order.size(0)}, DType::Bool);
  return take_slices(order, 0, nonzero_coordinates(stays)[0]);
}

Tensor as_table(Tensor images) { return stored(images.move_axis(1, -1)).flatten(0, 2); }

/// The bins of some regions, in images of `shape`.
class Bins {
 public:
  Bins(Tensor regions, const Shape& shape, const Sym& rows, const Sym& columns)
      : regions_(regions), shape_(shape), grid_{regions.size(0), rows, columns} {
    require(shape.size() == 4 && regions.rank() == 2,
            "expected a batch of images and a matrix of regions");
    check(regions.graph(), equal(regions.size(1), 5),
          "each region needs an image and four coordinates");
    const Tensor image = regions.select(1, 0);
    check_everywhere((image > -1) & (image < regions.number(shape[0])),
                     "a region's image is out of range", ErrorKind::Index);
  }

  Sym count() const { return element_count(grid_); }
  /// Axis 0 is down the image, and axis 1 across it.
  Tensor corner(int axis, bool is_last) const {
    return regions_.select(1, 2 - axis + (is_last ? 2 : 0)).along(0, 3);
  }
  Tensor number(int axis) const {
    return arange(regions_.graph(), grid_[1 + axis]).to(regions_.dtype()).along(1 + axis, 3);
  }
  Tensor parts(int axis) const { return regions_.number(grid_[1 + axis]); }
  Tensor pixels(int axis) const { return regions_.number(shape_[2 + axis]); }

  /// What broadcasts to the bins, as a vector with an element for each.
  Tensor for_each(Tensor x) const { return stored(x.broadcast_to(grid_)).flatten(); }
  /// The table's row for the first pixel of each bin's image.
  Tensor first_pixels() const {
    return for_each(regions_.select(1, 0).to(DType::Int64).along(0, 3) * pixels(0) * pixels(1));
  }

  /// From [bins, channels] to [regions, channels, rows, columns], and back.
  Tensor as_result(Tensor x) const { return stored(x).unflatten(0, grid_).move_axis(-1, 1); }
  Tensor as_rows(Tensor x) const {
    return stored(x.move_axis(1, -1).broadcast_to(extended(grid_, {x.size(1)}))).flatten(0, 2);
  }

 private:
  Tensor regions_;
  Shape shape_;
  Shape grid_;
};

/// The two pixels along one axis between which each point lies, on a new last axis.
struct Neighbours {
  Tensor pixels;
  Tensor weights;
};

Neighbours neighbours_of(Tensor points) {
  const Tensor low = floor(points).unsqueeze(-1);
  const Tensor step = arange(points.graph(), 2).to(points.dtype());
  const Tensor share = points.unsqueeze(-1) - low;
  return {low + step, where(step == 0, 1 - share, share)};
}

/// Rows of a table, and their weights.
struct Taps {
  Tensor rows;
  Tensor weights;
};

/// The four corners of each point, in a vector. A pixel of -1 gives a row of -1.
Taps corners_of(Tensor first_pixel, const Neighbours& down, const Neighbours& across,
                Tensor width) {
  const Tensor y = down.pixels.to(DType::Int64).unsqueeze(-1);
  const Tensor x = across.pixels.to(DType::Int64).unsqueeze(-2);
  const Tensor rows =
      where((y < 0) | (x < 0), -1, first_pixel.unsqueeze(-1).unsqueeze(-1) + y * width + x);
  return {rows, down.weights.unsqueeze(-1) * across.weights.unsqueeze(-2)};
}

struct Alignment {
  Runs samples;
  Taps taps;
  /// The number of samples in each bin, as a column.
  Tensor counts;
};

Alignment align(const Bins& bins, double scale, int64_t ratio, bool aligned) {
  struct Axis {
    Tensor start;
    Tensor step;
    Tensor samples;
  };
  std::vector<Axis> axes;
  for (const int d : {0, 1}) {
    const Tensor first = bins.corner(d, false) * scale - (aligned ? 0.5 : 0);
    const Tensor length = bins.corner(d, true) * scale - (aligned ? 0.5 : 0) - first;
    const Tensor step = (aligned ? length : maximum(length, 1)) / bins.parts(d);
    const Tensor samples =
        ratio > 0 ? full_like(step, ratio) : where(step > 0, minimum(ceil(step), kMostSamples), 0);
    axes.push_back({bins.for_each(first + bins.number(d) * step), bins.for_each(step),
                    bins.for_each(samples)});
  }
  const Tensor counts = axes[0].samples * axes[1].samples;
  const Runs runs =
      ratio > 0 ? even_runs(counts.graph(), bins.count(), Sym(ratio) * ratio)
                : runs_of(axes[0].samples.to(DType::Int64) * axes[1].samples.to(DType::Int64), 9);
  const auto own = [&](Tensor x) { return take_slices(x, 0, runs.owner); };
  const Tensor across = ratio > 0 ? Tensor(ratio) : own(axes[1].samples).to(DType::Int64);
  const auto along = [&](int d, Tensor place) {
    const Tensor points = own(axes[d].start) + (place.to(counts.dtype()) + 0.5) *
                                                   own(axes[d].step) / own(axes[d].samples);
    const Tensor last = bins.pixels(d).to(counts.dtype()) - 1;
    Neighbours near = neighbours_of(clamp(points, 0, last));
    near.pixels = where(((points >= -1) & (points <= last + 1)).unsqueeze(-1),
                        minimum(near.pixels, last), -1);
    return near;
  };
  const Taps taps = corners_of(own(bins.first_pixels()), along(0, runs.place / across),
                               along(1, runs.place % across), bins.pixels(1));
  return {runs, taps, maximum(counts, 1).unsqueeze(1)};
}

Tensor roi_align(Tensor images, Tensor regions, double scale, const Sym& rows, const Sym& columns,
                 int64_t ratio, bool aligned) {
  const Bins bins(regions, images.shape(), rows, columns);
  const auto [samples, taps, counts] = align(bins, scale, ratio, aligned);
  return bins.as_result(
      sum_rows(as_table(images), taps.rows.flatten(), samples.starts * 4, taps.weights.flatten()) /
      counts);
}

/// Adds each of `values` to the image at its `selection` of a table with one spare row.
Tensor added_to_images(const Shape& shape, Tensor rows, Tensor values, bool takes_whole_rows) {
  const Shape pixels{shape[0], shape[2], shape[3]};
  const Tensor zeros =
      full(values.graph(), values.dtype(), {element_count(pixels) + 1, shape[1]}, 0);
  const Selection places =
      (takes_whole_rows ? Selection::slices : Selection::elements)(zeros, 0, rows + 1);
  return places.write(zeros, values, ScalarOp::Add)
      .slice(0, 1, element_count(pixels))
      .unflatten(0, pixels)
      .move_axis(-1, 1);
}

Tensor roi_align_backward(Tensor gradient, Tensor regions, double scale, const Sym& rows,
                          const Sym& columns, const Sym& batch, const Sym& channels,
                          const Sym& height, const Sym& width, int64_t ratio, bool aligned) {
  const Shape shape{batch, channels, height, width};
  const Bins bins(regions, shape, rows, columns);
  const auto [samples, taps, counts] = align(bins, scale, ratio, aligned);
  const Tensor owners = samples.owner.along(0, 3).broadcast_to(taps.rows.shape());
  const Tensor shares = take_slices(stored(bins.as_rows(gradient) / counts), 0, owners);
  return added_to_images(shape, taps.rows, shares * taps.weights.unsqueeze(-1), true);
}

Tensors roi_pool(Tensor images, Tensor regions, double scale, const Sym& rows, const Sym& columns) {
  const Bins bins(regions, images.shape(), rows, columns);
  Tensors firsts;
  Tensors lengths;
  for (const int d : {0, 1}) {
    // Halves round away from zero.
    const auto pixel = [&](bool is_last) {
      const Tensor x = bins.corner(d, is_last) * scale;
      return where(abs(x - apply(ScalarOp::Trunc, x)) == 0.5, x + copy_sign(full_like(x, 0.5), x),
                   apply(ScalarOp::Round, x));
    };
    const Tensor step = maximum(pixel(true) - pixel(false) + 1, 1) / bins.parts(d);
    const auto edge = [&](Tensor offset) {
      return clamp((pixel(false) + offset).to(DType::Int64), 0, bins.pixels(d));
    };
    const Tensor first = edge(floor(bins.number(d) * step));
    firsts.push_back(bins.for_each(first));
    lengths.push_back(bins.for_each(maximum(edge(ceil((bins.number(d) + 1) * step)) - first, 0)));
  }
  const Tensor areas = lengths[0] * lengths[1];
  const Runs runs = runs_of(areas, 9);
  const auto own = [&](Tensor x) { return take_slices(x, 0, runs.owner); };
  const Tensor corner = own(bins.first_pixels() + firsts[0] * bins.pixels(1) + firsts[1]);
  const Tensor pixels =
      corner + runs.place / own(lengths[1]) * bins.pixels(1) + runs.place % own(lengths[1]);
  // Eager starts from the lowest float32, which NaN does not beat.
  const Tensor table = as_table(where(images > -FLT_MAX, images, -FLT_MAX));
  const Tensor chosen = argmax_rows(table, pixels, runs.starts);
  const Tensor peaks = stored(where(chosen < 0, 0, take_elements(table, 0, maximum(chosen, 0))));
  const Tensor places =
      where((chosen < 0) | (peaks == -FLT_MAX), -1, chosen - bins.first_pixels().unsqueeze(1));
  return {bins.as_result(peaks), bins.as_result(places.to(DType::Int32))};
}

Tensor roi_pool_backward(Tensor gradient, Tensor regions, Tensor places, Ignored /*scale*/,
                         const Sym& rows, const Sym& columns, const Sym& batch, const Sym& channels,
                         const Sym& height, const Sym& width) {
  const Shape shape{batch, channels, height, width};
  const Bins bins(regions, shape, rows, columns);
  const Tensor place = bins.as_rows(places).to(DType::Int64);
  return added_to_images(shape, where(place < 0, -1, place + bins.first_pixels().unsqueeze(1)),
                         bins.as_rows(gradient), false);
}

Tensor deformable_convolution(Tensor images, Tensor weight, Tensor offsets, Tensor mask,
                              Tensor bias, const Sym& stride_down, const Sym& stride_across,
                              const Sym& pad_down, const Sym& pad_across, const Sym& dilation_down,
                              const Sym& dilation_across, const Sym& groups,
                              const Sym& offset_groups, bool uses_mask) {
  require(images.rank() == 4 && weight.rank() == 4 && offsets.rank() == 4,
          "the images, the weight and the offsets need four axes");
  GraphBuilder& graph = images.graph();
  const Shape strides{stride_down, stride_across};
  const Shape pads{pad_down, pad_across};
  const Shape dilations{dilation_down, dilation_across};
  const Sym batch = images.size(0);
  const Sym channels = images.size(1);
  check(graph, less(0, min(min(groups, offset_groups), min(stride_down, stride_across))),
        "groups and strides must be positive");
  // The points are [image, row, column, the window's row and column, group of offsets].
  Shape points{batch, 0, 0, weight.size(2), weight.size(3), offset_groups};
  for (const int d : {0, 1})
    points[1 + d] =
        floor_div(images.size(2 + d) + 2 * pads[d] - dilations[d] * (weight.size(2 + d) - 1) - 1,
                  strides[d]) +
        1;
  const auto for_each_point = [&](Tensor x) {
    return x.permute({0, 4, 5, 2, 3, 1}).broadcast_to(points);
  };
  const Tensor moves = offsets.unflatten(1, {offset_groups, points[3], points[4], 2});
  const Index at = coordinates(points);
  const auto along = [&](int d) {
    const Tensor plain =
        iota(graph, points, at[1 + d] * strides[d] - pads[d] + at[3 + d] * dilations[d]);
    const Tensor moved = plain.to(images.dtype()) + for_each_point(moves.select(4, d));
    Neighbours near = neighbours_of(moved);
    near.pixels = where((near.pixels >= 0) & (near.pixels < images.number(images.size(2 + d))),
                        near.pixels, -1);
    return near;
  };
  const auto [pixels, shares] =
      corners_of(iota(graph, points, at[0] * images.size(2) * images.size(3)), along(0), along(1),
                 images.number(images.size(3)));
  const auto for_each_corner = [](Tensor x) { return x.unsqueeze(-1).unsqueeze(-1); };
  const Tensor rows =
      where(pixels < 0, -1,
            pixels * images.number(offset_groups) + for_each_corner(iota(graph, points, at[5])));
  const Tensor weights = uses_mask ? shares * for_each_corner(for_each_point(mask.unflatten(
                                                  1, {offset_groups, points[3], points[4]})))
                                   : shares;
  const Tensor table = as_table(images)
                           .unflatten(1, {offset_groups, floor_div(channels, offset_groups)})
                           .flatten(0, 1);
  const Tensor windows =
      sum_rows(table, stored(rows).flatten(), even_runs(graph, element_count(points), 4).starts,
               stored(weights).flatten());

  const Shape places(points.begin(), points.begin() + 3);
  const Tensor grouped =
      windows.reshape({element_count(places), points[3] * points[4], groups, weight.size(1)});
  const Tensor filters =
      weight.flatten(2, 3).unflatten(0, {groups, floor_div(weight.size(0), groups)});
  const Tensor sums = einsum("pkgc,gock->pgo", {grouped, filters}).flatten(1, 2) + bias;
  return sums.unflatten(0, places).move_axis(-1, 1);
}

}  // namespace

void declare_vision(Family& ops) {
  using enum Compute;
  constexpr auto kBins =
      "Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width";
  constexpr auto kImages = "SymInt batch_size, SymInt channels, SymInt height, SymInt width";
  ops.add("torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
          non_maximum_suppression,
          "regions(1, 9, 40)[:, 1:], distinct(40), 0.3; t(0, 4), t(0), 0.5");
  ops.add(
      format("torchvision::roi_align(Tensor input, {}, int sampling_ratio, bool aligned) -> Tensor",
             kBins),
      Widened, roi_align,
      "t(2, 19, 9, 8), regions(2, 18, 5), 0.5, 3, 2, 2, False; t(2, 3, 9, 8), regions(2, 9, 5), "
      "1.0, 2, 3, -1, True");
  ops.add(format("torchvision::_roi_align_backward(Tensor grad, {}, {}, int sampling_ratio, bool "
                 "aligned) -> Tensor",
                 kBins, kImages),
          Widened, roi_align_backward,
          "t(5, 19, 3, 3), regions(2, 18, 5), 0.5, 3, 3, 2, 19, 9, 8, 2, False; t(5, 3, 3, 3), "
          "regions(2, 9, 5), 1.0, 3, 3, 2, 3, 9, 8, -1, True");
  ops.add(format("torchvision::roi_pool(Tensor input, {}) -> (Tensor, Tensor)", kBins), Widened,
          roi_pool, "t(2, 19, 9, 8), regions(2, 18, 5), 0.5, 3, 2");
  ops.add(
      format("torchvision::_roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, float "
             "spatial_scale, SymInt pooled_height, SymInt pooled_width, {}) -> Tensor",
             kImages),
      Widened, roi_pool_backward,
      "t(5, 3, 2, 2), regions(2, 9, 5), index(73, 5, 3, 2, 2).int() - 1, 1.0, 2, 2, 2, 3, 9, 8");
  ops.add(
      "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor "
      "bias, SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
      "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor",
      Widened, deformable_convolution,
      "t(2, 5, 7, 7), t(4, 5, 3, 3) / 9, t(2, 18, 7, 7), t(2, 9, 7, 7) / 4, t(4), 1, 1, 1, 1, 1, "
      "1, 1, 1, True; t(1, 6, 7, 8), t(4, 3, 2, 3) / 9, t(1, 36, 3, 6), t(1, 1), t(4), 2, 1, 0, 1, "
      "1, 2, 2, 3, False");
}

}  // namespace wootz::ops
