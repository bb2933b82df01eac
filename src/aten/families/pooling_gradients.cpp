// The backward forms of pooling. Each element collects from the windows that cover it, so the work
// is parallel, and fuses with what follows.
#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/addressing.h"
#include "tensor/matrices.h"
#include "tensor/window.h"

namespace wootz::ops {
namespace {

/// For each element of a plane, the windows that may cover it, nearest first.
class Covering {
 public:
  Covering(const Window& window, Tensor x) : window_(window) {
    require(x.rank() >= window.rank(), "the input must have at least {} axes", window.rank());
    shape_.assign(x.shape().end() - window.rank(), x.shape().end());
    for (int d = 0; d < window.rank(); ++d) {
      shape_.push_back(ceil_div((window.size[d] - 1) * window.dilation[d] + 1, window.stride[d]));
    }
  }

  /// [leading..., plane..., candidates...]: the value of each window, or `fill` if there is none.
  Tensor values(Tensor pooled, Scalar fill) const {
    const int rank = window_.rank();
    const int first = pooled.rank() - rank;
    Shape shape(pooled.shape().begin(), pooled.shape().begin() + first);
    shape.insert(shape.end(), shape_.begin(), shape_.end());
    Index position = coordinates(shape);
    Shape before;
    Shape after;
    for (int d = 0; d < rank; ++d) {
      const auto nearest = [&](const Sym& element) {
        return floor_div(element + window_.padding[d], window_.stride[d]);
      };
      before.push_back(shape_[rank + d] - 1);
      after.push_back(max(nearest(shape_[d] - 1) + 1 - pooled.size(first + d), 0));
      position[first + d] = nearest(position[first + d]) - position[first + rank + d] + before[d];
    }
    position.resize(pooled.rank());
    return pad_last(pooled, before, after, fill).view(shape, position);
  }

  /// [plane..., candidates...]: the row-major position of the element.
  Tensor positions(GraphBuilder& graph) const {
    const Shape plane(shape_.begin(), shape_.begin() + window_.rank());
    return iota(graph, shape_, linearize(coordinates(plane), contiguous_strides(plane)));
  }

  /// [plane..., candidates...]: whether the window reaches as far as the element.
  Tensor reaches(GraphBuilder& graph) const {
    const Index at = coordinates(shape_);
    Sym holds = 1;
    for (int d = 0; d < window_.rank(); ++d) {
      const Sym tap = mod(at[d] + window_.padding[d], window_.stride[d]) +
                      at[window_.rank() + d] * window_.stride[d];
      holds = logical_and(holds, less(tap, window_.size[d]));
    }
    return truth(iota(graph, shape_, holds));
  }

  Tensor sum(Tensor terms) const {
    const Axes candidates = axis_range(terms.rank() - window_.rank(), terms.rank());
    return terms.sum(candidates).squeeze(candidates);
  }

 private:
  Window window_;
  Shape shape_;
};

template <int Rank>
Tensor max_pool_backward(Tensor gradient, Tensor x, const Ints& size, const Ints& stride,
                         const Ints& padding, const Ints& dilation, bool ceil_mode, Tensor places) {
  const Covering covering(Window(Rank, size, stride, padding, dilation, ceil_mode), x);
  const Shape plane(x.shape().end() - Rank, x.shape().end());
  const DType dtype = counter_for(element_count(plane));
  // Along a row, neighbours are covered by different windows. Across channels they are not.
  const auto by_channels = [](Tensor y) {
    constexpr int kChannels = -Rank - 1;
    if (y.rank() <= Rank || y.size(kChannels).hint() < 4) return y;
    return stored(y.move_axis(kChannels, -1)).move_axis(-1, kChannels);
  };
  const Tensor is_peak =
      covering.values(by_channels(places.to(dtype)), -1) == covering.positions(x.graph()).to(dtype);
  return covering.sum(where(is_peak, covering.values(by_channels(gradient), 0), 0));
}

template <int Rank>
Tensor avg_pool_backward(Tensor gradient, Tensor x, const Ints& size, const Ints& stride,
                         const Ints& padding, bool ceil_mode, bool counts_padding,
                         MaybeTensor divisor) {
  GraphBuilder& graph = x.graph();
  const Covering covering(Window(Rank, size, stride, padding, {1}, ceil_mode), x);
  const Tensor ones =
      full(graph, floating(x.dtype()), Shape(x.shape().end() - Rank, x.shape().end()), 1);
  const auto pool_ones = [&](const MaybeTensor& by) {
    return call(graph, format("aten.avg_pool{}d.default", Rank),
                {{ones},
                 list_argument(size),
                 list_argument(stride),
                 list_argument(padding),
                 {Tensor(ceil_mode)},
                 {Tensor(counts_padding)},
                 optional_argument(by)})[0];
  };
  // A window's sum over its mean is what the forward pass divides it by.
  const Tensor counts =
      divisor ? *divisor : apply(ScalarOp::Round, pool_ones(Tensor(1)) / pool_ones(std::nullopt));
  return covering.sum(where(covering.reaches(graph),
                            covering.values(gradient / counts.to(gradient.dtype()), 0), 0));
}

/// Undoes adaptive averaging along one axis, which had `extent` elements.
Tensor spread_along(Tensor gradient, int axis, const Sym& extent) {
  GraphBuilder& graph = gradient.graph();
  const Sym places = gradient.size(axis);
  Shape shape = gradient.shape();
  shape[axis] = extent;
  Index position = coordinates(shape);
  if (const auto length = divide_exactly(extent, places)) {
    position[axis] = floor_div(position[axis], *length);
    return (gradient / gradient.number(*length)).view(shape, position);
  }
  const Sym place = Sym::variable(0, places);
  const Sym length = ceil_div((place + 1) * extent, places) - floor_div(place * extent, places);
  gradient = gradient / iota(graph, {places}, length).along(axis, gradient.rank());

  shape.push_back(ceil_div(places, extent) + 1);
  const Sym candidate = floor_div(position[axis] * places, extent) + coordinates(shape).back();
  const Sym end = ceil_div((position[axis] + 1) * places, extent);
  position[axis] = min(candidate, places - 1);
  const Axes last{gradient.rank()};
  return where(truth(iota(graph, shape, less(candidate, end))), gradient.view(shape, position), 0)
      .sum(last)
      .squeeze(last);
}

template <int Rank>
Tensor adaptive_avg_pool_backward(Tensor gradient, Tensor x) {
  require(x.rank() >= Rank && gradient.rank() == x.rank(), "expected at least {} axes", Rank);
  for (int axis = x.rank() - Rank; axis < x.rank(); ++axis) {
    gradient = spread_along(gradient, axis, x.size(axis));
  }
  return gradient;
}

template <int Rank>
Tensor adaptive_max_pool_backward(Tensor gradient, Tensor x, Tensor places) {
  const Tensor zeros = full_like(x.flatten(-Rank, -1), 0);
  return Selection::elements(zeros, -1, places.flatten(-Rank, -1))
      .write(zeros, gradient.flatten(-Rank, -1), ScalarOp::Add)
      .reshape(x.shape());
}

/// `x` is a sample input, and `pooled` a gradient that fits the samples' windows.
template <int Rank>
void declare_rank(Family& ops, std::string_view x, std::string_view pooled) {
  using enum Compute;
  const std::string window =
      format("int[{0}] kernel_size, int[{0}] stride, int[{0}] padding", Rank);
  ops.add(format("max_pool{0}d_with_indices_backward(Tensor grad_output, Tensor self, {1}, "
                 "int[{0}] dilation, bool ceil_mode, Tensor indices) -> Tensor",
                 Rank, window),
          Widened, max_pool_backward<Rank>,
          format("{1}, {2}, [3], [2], [1], [1], False, torch.ops.aten.max_pool{0}d_with_indices("
                 "{2}, 3, 2, 1)[1]",
                 Rank, pooled, x));
  ops.add(format("avg_pool{}d_backward(Tensor grad_output, Tensor self, {}, bool ceil_mode, bool "
                 "count_include_pad, int? divisor_override) -> Tensor",
                 Rank, window),
          Widened, avg_pool_backward<Rank>,
          format("{1}, {2}, [3] * {0}, [2] * {0}, [1] * {0}, False, False, None; {1}, {2}, [2] * "
                 "{0}, [2] * {0}, [0] * {0}, True, True, 3",
                 Rank, pooled, x));
  ops.add(format("_adaptive_avg_pool{}d_backward(Tensor grad_output, Tensor self) -> Tensor", Rank),
          Widened, adaptive_avg_pool_backward<Rank>, format("{0}, {1}; {1}, {0}", pooled, x));
  ops.add(format("adaptive_max_pool{}d_backward(Tensor grad_output, Tensor self, Tensor indices) "
                 "-> Tensor",
                 Rank),
          Widened, adaptive_max_pool_backward<Rank>,
          format("{0}, {1}, index(9, *{0}.shape)", pooled, x));
  ops.add(
      format("fractional_max_pool{0}d_backward(Tensor grad_output, Tensor self, int[{0}] "
             "kernel_size, int[{0}] output_size, Tensor indices) -> Tensor",
             Rank),
      Widened,
      [](Tensor gradient, Tensor input, Ignored, Ignored, Tensor places) {
        return adaptive_max_pool_backward<Rank>(gradient, input, places);
      },
      format("{0}, {1}, [2] * {2}, {0}.shape[2:], index(9, *{0}.shape)", pooled, x, Rank));
}

}  // namespace

void declare_pooling_gradients(Family& ops) {
  declare_rank<2>(ops, "t(2, 3, 7, 8)", "t(2, 3, 4, 4)");
  declare_rank<3>(ops, "t(1, 2, 4, 5, 6)", "t(1, 2, 2, 3, 3)");
}

}  // namespace wootz::ops
