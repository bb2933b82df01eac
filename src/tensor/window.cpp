#include "tensor/window.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "tensor/addressing.h"

namespace wootz::ops {

Ints for_each_axis(const Ints& values, int rank, std::string_view name, int64_t least) {
  require(values.size() == 1 || std::ssize(values) == rank, "{} must have 1 or {} values", name,
          rank);
  require(std::ranges::all_of(values,
                              [&](int64_t value) { return value >= least && value <= INT32_MAX; }),
          "{} must lie between {} and {}", name, least, INT32_MAX);
  return values.size() == 1 ? Ints(rank, values[0]) : values;
}

Window::Window(int rank, const Ints& size, const Ints& stride, const Ints& padding,
               const Ints& dilation, bool ceil_mode)
    : size(for_each_axis(size, rank, "kernel_size", 1)),
      stride(for_each_axis(stride.empty() ? size : stride, rank, "stride", 1)),
      padding(for_each_axis(padding, rank, "padding", 0)),
      dilation(for_each_axis(dilation, rank, "dilation", 1)),
      ceil_mode(ceil_mode) {}

Sym Window::places(int d, const Sym& extent) const {
  const Sym room = extent + 2 * padding[d] - (size[d] - 1) * dilation[d] - 1;
  if (!ceil_mode) return floor_div(room, stride[d]) + 1;
  // A window that hangs over the end must still start before the padding does.
  return min(ceil_div(room, stride[d]) + 1, ceil_div(extent + padding[d], stride[d]));
}

Tensor Window::slide(Tensor x, Scalar fill) const {
  const int first = x.rank() - rank();
  require(first >= 0, "the input must have at least {} axes", rank());
  Shape shape = x.shape();
  Shape after;
  for (int d = 0; d < rank(); ++d) {
    shape[first + d] = places(d, x.size(first + d));
    check(x.graph(), less(0, shape[first + d]), "the window is larger than the padded input");
    after.emplace_back(padding[d] + (ceil_mode ? stride[d] - 1 : 0));
  }
  shape.insert(shape.end(), size.begin(), size.end());
  Index position = coordinates(shape);
  for (int d = 0; d < rank(); ++d) {
    position[first + d] = position[first + d] * stride[d] + position[x.rank() + d] * dilation[d];
  }
  position.resize(x.rank());
  return pad_last(x, Shape(padding.begin(), padding.end()), after, fill).view(shape, position);
}

std::vector<Phases> phases_of(int64_t size, int64_t stride, int64_t dilation) {
  constexpr int64_t kMostPhases = 1 << 16;
  const int64_t common = std::gcd(stride, dilation);
  const int64_t tap_step = stride / common;
  support_only(std::min(size, tap_step) <= kMostPhases, "the kernel and the stride both exceed {}",
               kMostPhases);
  std::map<int64_t, int64_t> first_taps;  // by phase
  for (int64_t tap = 0; tap < std::min(size, tap_step); ++tap)
    first_taps[tap * dilation % stride] = tap;
  std::vector<Phases> runs;
  int64_t next = 0;
  for (const auto& [phase, tap] : first_taps) {
    if (phase > next) runs.push_back({.count = phase - next});
    next = phase + 1;
    const int64_t taps = (size - tap + tap_step - 1) / tap_step;
    if (dilation == 1 && !runs.empty() && runs.back().taps == taps) {
      ++runs.back().count;
    } else {
      runs.push_back({1, taps, tap, tap_step, tap * dilation / stride, dilation / common});
    }
  }
  if (stride > next) runs.push_back({.count = stride - next});
  return runs;
}

}  // namespace wootz::ops
