// Maxima and averages over windows.
#include <algorithm>

#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/window.h"

namespace wootz::ops {
namespace {

/// Reduces and drops the last `rank` axes.
Tensor pool(Tensor windows, ReduceOp op, int rank) {
  const Axes axes = axis_range(windows.rank() - rank, windows.rank());
  return windows.reduce(op, axes).squeeze(axes);
}

/// The row-major position of each element within the last `rank` axes.
Tensor numbered_plane(Tensor x, int rank) {
  const Shape plane(x.shape().end() - rank, x.shape().end());
  return arange(x.graph(), element_count(plane)).reshape(plane);
}

/// `places` holds the position of each element of `windows`, or -1 for padding. Eager picks the
/// first maximum, but the last NaN.
Tensors maxima_and_places(Tensor windows, Tensor places, int rank) {
  const Tensor peak =
      windows.reduce(ReduceOp::Max, axis_range(windows.rank() - rank, windows.rank()));
  const Tensor first_peak =
      pool(where((windows == peak) & (places >= 0), places, INT64_MAX), ReduceOp::Min, rank);
  const Tensor last_nan = pool(where(is_nan(windows), places, -1), ReduceOp::Max, rank);
  return {pool(windows, ReduceOp::Max, rank), where(last_nan >= 0, last_nan, first_peak)};
}

template <int Rank>
Tensor max_pool(Tensor x, const Ints& size, const Ints& stride, const Ints& padding,
                const Ints& dilation, bool ceil_mode) {
  const Window window(Rank, size, stride, padding, dilation, ceil_mode);
  return pool(window.slide(x, identity(ReduceOp::Max, x.dtype())), ReduceOp::Max, Rank);
}

template <int Rank>
Tensors max_pool_with_indices(Tensor x, const Ints& size, const Ints& stride, const Ints& padding,
                              const Ints& dilation, bool ceil_mode) {
  const Window window(Rank, size, stride, padding, dilation, ceil_mode);
  const Tensor windows = window.slide(x, identity(ReduceOp::Max, x.dtype()));
  return maxima_and_places(windows, window.slide(numbered_plane(x, Rank), -1), Rank);
}

template <int Rank>
Tensor avg_pool(Tensor x, const Ints& size, const Ints& stride, const Ints& padding, bool ceil_mode,
                bool counts_padding, std::optional<int64_t> divisor) {
  const Window window(Rank, size, stride, padding, {1}, ceil_mode);
  const Tensor sums = pool(window.slide(x, 0), ReduceOp::Sum, Rank);
  if (divisor) return sums / *divisor;
  const Shape plane(sums.shape().end() - Rank, sums.shape().end());
  Sym count = 1;
  for (int d = 0; d < Rank; ++d) {
    const Sym start = Sym::variable(d, plane[d]) * window.stride[d] - window.padding[d];
    const int64_t margin = counts_padding ? window.padding[d] : 0;
    const bool stays_inside = !ceil_mode && margin == window.padding[d];
    count = count * (stays_inside ? window.size[d]
                                  : min(start + window.size[d], x.size(d - Rank) + margin) -
                                        max(start, -margin));
  }
  return sums / iota(x.graph(), plane, count).to(sums.dtype());
}

/// The windows of adaptive pooling, laid out as `Window::slide` does. Shorter ones repeat their
/// last element.
struct AdaptiveWindows {
  AdaptiveWindows(Tensor x, const Shape& sizes, int rank);
  Tensor slide(Tensor x) const;

  Shape shape;     // the places, then the longest window
  Index position;  // in the pooled axes
  Sym is_inside = 1;
  Sym count = 1;
};

AdaptiveWindows::AdaptiveWindows(Tensor x, const Shape& sizes, int rank) : shape(sizes) {
  require(std::ssize(sizes) == rank && x.rank() >= rank, "expected {} sizes, and as many axes",
          rank);
  for (int d = 0; d < rank; ++d) {
    const Sym extent = x.size(d - rank);
    check(x.graph(), less(0, min(extent, sizes[d])), "the input and the output must not be empty");
    const Sym place = Sym::variable(d, sizes[d]);
    if (const auto length = divide_exactly(extent, sizes[d])) {
      shape.push_back(*length);
      position.push_back(place * *length + Sym::variable(rank + d, *length));
      count = count * *length;
      continue;
    }
    shape.push_back(ceil_div(extent, sizes[d]) + 1);
    const Sym start = floor_div(place * extent, sizes[d]);
    const Sym end = ceil_div((place + 1) * extent, sizes[d]);
    const Sym element = start + Sym::variable(rank + d, shape.back());
    position.push_back(min(element, end - 1));
    is_inside = logical_and(is_inside, less(element, end));
    count = count * (end - start);
  }
}

Tensor AdaptiveWindows::slide(Tensor x) const {
  Shape whole(x.shape().begin(), x.shape().end() - std::ssize(position));
  Index source = coordinates(whole);
  for (const Sym& coordinate :
       evaluate_at(position, coordinates(shape, static_cast<int>(whole.size())))) {
    source.push_back(coordinate);
  }
  whole.insert(whole.end(), shape.begin(), shape.end());
  return x.view(whole, source);
}

template <int Rank>
Tensor adaptive_avg_pool(Tensor x, const Shape& sizes) {
  const AdaptiveWindows windows(x, sizes, Rank);
  Tensor elements = windows.slide(x);
  if (windows.is_inside != 1)
    elements = where(truth(iota(x.graph(), windows.shape, windows.is_inside)), elements, 0);
  return pool(elements, ReduceOp::Sum, Rank) / iota(x.graph(), sizes, windows.count).to(x.dtype());
}

template <int Rank>
Tensors adaptive_max_pool(Tensor x, const Shape& sizes) {
  const AdaptiveWindows windows(x, sizes, Rank);
  return maxima_and_places(windows.slide(x), windows.slide(numbered_plane(x, Rank)), Rank);
}

/// The places of the windows come from a random number for each plane and axis.
template <int Rank>
Tensors fractional_max_pool(Tensor x, const Ints& window, const Ints& sizes, Tensor random) {
  require(x.rank() == Rank + 1 || x.rank() == Rank + 2, "expected {} or {} axes", Rank + 1,
          Rank + 2);
  if (x.rank() == Rank + 1) {
    const Tensors batch = fractional_max_pool<Rank>(x.unsqueeze(0), window, sizes, random);
    return {batch[0].select(0, 0), batch[1].select(0, 0)};
  }
  const Ints taps = for_each_axis(window, Rank, "kernel_size", 1);
  const Ints counts = for_each_axis(sizes, Rank, "output_size", 1);
  Tensor places = x.number(0);
  for (int d = 0; d < Rank; ++d) {
    const Tensor room = x.number(x.size(d + 2) - taps[d]);
    const Tensor step = room.to(random.dtype()) / std::max<int64_t>(counts[d] - 1, 1);
    // Only in two dimensions are the random numbers listed from the last axis.
    const Tensor phase =
        random.select(2, checked_index(random, 2, Rank == 2 ? 1 - d : d)).unsqueeze(-1);
    const Tensor place = arange(x.graph(), counts[d]);
    const Tensor start =
        where(place == counts[d] - 1, room,
              ((place + phase) * step).to(DType::Int64) - (phase * step).to(DType::Int64));
    Shape laid(2 + 2 * Rank, 1);
    std::copy_n(start.shape().begin(), 2, laid.begin());
    laid[2 + d] = counts[d];
    places = places * x.number(x.size(d + 2)) + start.reshape(laid) +
             arange(x.graph(), taps[d]).along(2 + Rank + d, 2 + 2 * Rank);
  }
  const Tensor windows = take_elements(x.flatten(2, -1), 2, places.flatten(2, -1));
  return maxima_and_places(windows.reshape(places.shape()), places, Rank);
}

template <int Rank>
Tensor max_unpool(Tensor x, Tensor places, const Shape& sizes) {
  require(sizes.size() == Rank, "expected {} sizes", Rank);
  for (const Sym& size : sizes) check(x.graph(), less_equal(0, size), "a size is negative");
  const Tensor values = x.flatten(-Rank, -1);
  Shape shape = values.shape();
  shape.back() = element_count(sizes);
  const Tensor zeros = full(x.graph(), x.dtype(), shape, 0);
  return Selection::elements(zeros, -1, places.flatten(-Rank, -1))
      .write(zeros, values)
      .unflatten(-1, sizes);
}

}  // namespace

void declare_pooling(Family& ops) {
  using enum Compute;
  ops.add(
      "max_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=0, int[1] "
      "dilation=1, bool ceil_mode=False) -> Tensor",
      max_pool<1>, "t(2, 3, 19), [3], [2], [1]");
  ops.add(
      "max_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, int[2] "
      "dilation=1, bool ceil_mode=False) -> Tensor",
      max_pool<2>,
      "edges(1, 2, 7, 9), [3, 3], [2, 2], [1, 1]; t(2, 6, 7), [2, 2], [2, 3], [1, 0], [1, 2], "
      "True");
  ops.add(
      "max_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, int[3] "
      "dilation=1, bool ceil_mode=False) -> Tensor",
      max_pool<3>, "t(1, 2, 4, 5, 6), [2, 2, 3]");
  ops.add(
      "max_pool1d_with_indices(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] "
      "padding=0, int[1] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
      max_pool_with_indices<1>, "t(2, 3, 19), [3]");
  ops.add(
      "max_pool2d_with_indices(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] "
      "padding=0, int[2] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
      max_pool_with_indices<2>, "edges(1, 2, 7, 9), [3, 3], [2, 2], [1, 1], ceil_mode=True");
  ops.add(
      "max_pool3d_with_indices(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] "
      "padding=0, int[3] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
      max_pool_with_indices<3>, "t(1, 2, 4, 5, 6), [2, 2, 3]");
  ops.add("max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size) -> Tensor",
          max_unpool<2>, "t(1, 2, 2, 2), places(16, 4).view(2, 2).expand(1, 2, 2, 2), [4, 4]");
  ops.add(
      "max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, int[3] "
      "padding) -> Tensor",
      max_unpool<3>, "t(1, 1, 2, 2), places(32, 4).view(1, 1, 2, 2), [2, 4, 4], [2] * 3, [0] * 3");
  ops.add(
      "fractional_max_pool2d(Tensor self, int[2] kernel_size, int[2] output_size, Tensor "
      "random_samples) -> (Tensor, Tensor)",
      fractional_max_pool<2>, "t(2, 3, 7, 9), [2, 3], [4, 3], t(2, 3, 2, low=0, high=0.9)");
  ops.add(
      "fractional_max_pool3d(Tensor self, int[3] kernel_size, int[3] output_size, Tensor "
      "random_samples) -> (Tensor, Tensor)",
      fractional_max_pool<3>, "t(2, 5, 7, 6), [2, 2, 3], [3, 4, 1], t(1, 2, 3, low=0, high=0.9)");

  ops.add(
      "avg_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=0, bool "
      "ceil_mode=False, bool count_include_pad=True) -> Tensor",
      Widened,
      [](Tensor x, const Ints& size, const Ints& stride, const Ints& padding, bool ceil_mode,
         bool counts_padding) {
        return avg_pool<1>(x, size, stride, padding, ceil_mode, counts_padding, std::nullopt);
      },
      "t(2, 3, 19), [4], [3], [2], True");
  ops.add(
      "avg_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, bool "
      "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
      Widened, avg_pool<2>,
      "t(1, 2, 6, 8), [2, 2]; t(2, 7, 8), [3, 3], [2, 2], [1, 1], True, False; t(2, 7, 8), [3, 2], "
      "[2, 2], [1, 1], True; t(1, 4, 4), [2, 2], divisor_override=3");
  ops.add(
      "avg_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, bool "
      "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
      Widened, avg_pool<3>, "t(1, 2, 4, 5, 6), [2, 3, 3], [1, 2, 2], [1, 1, 0], False, False");

  ops.add("adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor", Widened,
          adaptive_avg_pool<1>, "t(2, 3, 19), [5]");
  ops.add("adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor", Widened,
          adaptive_avg_pool<2>, "t(2, 3, 7, 7), [1, 1]; t(2, 6, 7), [3, 4]; t(1, 2, 3), [5, 7]");
  ops.add("adaptive_avg_pool3d(Tensor self, SymInt[3] output_size) -> Tensor", Widened,
          adaptive_avg_pool<3>, "t(1, 2, 4, 5, 6), [2, 2, 4]");
  ops.add("_adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor", Widened,
          adaptive_avg_pool<2>, "t(1, 2, 6, 7), [2, 3]");
  ops.add("_adaptive_avg_pool3d(Tensor self, SymInt[3] output_size) -> Tensor", Widened,
          adaptive_avg_pool<3>, "t(1, 2, 4, 5, 6), [1, 2, 3]");
  ops.add("adaptive_max_pool1d(Tensor self, int[1] output_size) -> (Tensor, Tensor)",
          adaptive_max_pool<1>, "t(2, 3, 19), [5]");
  ops.add("adaptive_max_pool2d(Tensor self, int[2] output_size) -> (Tensor, Tensor)",
          adaptive_max_pool<2>, "t(1, 2, 6, 7), [3, 4]");
  ops.add("adaptive_max_pool3d(Tensor self, int[3] output_size) -> (Tensor, Tensor)",
          adaptive_max_pool<3>, "t(1, 2, 4, 5, 6), [2, 2, 4]");
}

}  // namespace wootz::ops
