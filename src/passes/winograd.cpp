#include "passes/winograd.h"

#include <algorithm>

#include "graph/analysis.h"
#include "graph/layouts.h"
#include "graph/rewrite.h"
#include "graph/views.h"
#include "graph/winograd.h"

namespace wootz {
namespace {

using prim::WinogradSide;

// Costs are counted in float32 multiply-adds. In the time of one element that goes through the
// last-level cache and back, or of one weight that comes from memory, a core does about this many.
constexpr double kTransformCost = 28;
constexpr double kWeightCost = 13;

bool is_dense_and_flat(Value node, const prim::Convolution& window) {
  const std::vector<int64_t> ones{1, 1};
  return node->dtype == DType::Float32 && window.stride == ones && window.dilation == ones &&
         window.groups == 1;
}

bool is_filter(const Shape& shape) { return is_static(shape) && shape[2] == 3 && shape[3] == 3; }

/// The cost of a convolution with this filter and result: by tiles, or directly for a tile of 0.
double cost_of(const Shape& filter, const Shape& result, int tile, bool constant_filter) {
  const auto size = [](const Sym& extent) { return static_cast<double>(extent.hint()); };
  const double inputs = size(filter[1]);
  const double outputs = size(filter[0]);
  // Weights stream in while products are computed, unless they must be transformed first.
  const auto matmul_cost = [&](double matrices, double rows) {
    const double each = constant_filter ? std::max(rows, kWeightCost) : rows + 2 * kTransformCost;
    return matrices * inputs * outputs * each;
  };
  if (tile == 0) return 0.85 * matmul_cost(9, size(result[0] * result[2] * result[3]));
  const double points = (tile + 2) * (tile + 2);
  const double tiles = size(result[0] * ceil_div(result[2], tile) * ceil_div(result[3], tile));
  return matmul_cost(points, tiles) + points * tiles * (inputs + outputs) * kTransformCost;
}

/// One convolution in Winograd's domain, where each side is [points, its tiles, channels].
class Domain {
 public:
  Domain(GraphBuilder& b, int tile, const Shape& result)
      : b_(b),
        tile_(tile),
        tiles_{result[0], ceil_div(result[2], tile), ceil_div(result[3], tile)} {}

  Value enter(Value x, WinogradSide side, std::vector<int64_t> pad_before = {0, 0}) {
    const Shape shape = shape_of(x->shape, side);
    Value tiles =
        b_.add(prim::WinogradInput{tile_, side, std::move(pad_before)}, {x}, x->dtype, shape);
    return b_.reshape(tiles, {shape[0], shape[1] * shape[2] * shape[3], shape[4]});
  }

  /// The result stands for `old`, a convolution of `left` with `right`.
  Value leave(Value products, WinogradSide side, Value old, Value left, Value right) {
    return b_.add(prim::WinogradOutput{tile_, side, old->as<prim::Convolution>()->pad_before},
                  {b_.reshape(products, shape_of(old->shape, side)), left, right}, old->dtype,
                  old->shape);
  }

 private:
  Shape shape_of(const Shape& planes, WinogradSide side) const {
    const int points = (tile_ + 2) * (tile_ + 2);
    if (side == WinogradSide::Filter) return {points, planes[0], 1, 1, planes[1]};
    return {points, tiles_[0], tiles_[1], tiles_[2], planes[1]};
  }

  GraphBuilder& b_;
  int tile_;
  Shape tiles_;
};

Shape with_first_two_swapped(Shape shape) {
  std::swap(shape[0], shape[1]);
  return shape;
}

}  // namespace

Graph winograd(const Graph& graph, ModelWeights& weights) {
  const std::vector<bool> constant = find_constants(graph);
  const std::vector<std::vector<Sym>> strides = choose_strides(graph);
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    const auto* window = old->as<prim::Convolution>();
    if (window == nullptr || !is_dense_and_flat(old, *window)) return nullptr;
    // Transformed, a filter of bytes would be floats of sixteen times the size.
    Value codes = old->operands[1]->is<prim::Cast>() ? old->operands[1]->operands[0] : old;
    if (codes->dtype == DType::Int8) return nullptr;
    // The transforms take vectors along `axis`.
    const auto laid_out = [&](int operand, int axis) {
      const bool is_innermost = strides[old->operands[operand]->id][axis] == 1;
      return is_innermost ? operands[operand] : with_innermost(b, operands[operand], axis);
    };
    const auto swapped = [&](Value x) { return b.transpose(x, 0, 1); };

    if (const Shape& filter = operands[1]->shape; is_filter(filter)) {
      const bool is_constant = constant[old->operands[1]->id];
      std::vector<WeightForm> forms;
      for (const int each : {0, 2, 4}) {
        forms.push_back({each, cost_of(filter, old->shape, each, is_constant)});
      }
      const int tile = (is_constant ? weights.choose(old->operands[1], forms) : cheapest(forms)).id;
      if (tile == 0) return nullptr;
      Domain domain(b, tile, old->shape);
      Value left = laid_out(0, 1);
      Value image = domain.enter(left, WinogradSide::Image, window->pad_before);
      Value right = laid_out(1, 0);
      Value taps = domain.enter(swapped(right), WinogradSide::Filter);
      return domain.leave(b.matmul(image, taps), WinogradSide::Result, old, left, right);
    }

    // A filter's gradient is a convolution of the images with the result's gradient, in which the
    // batch and the channels have changed places.
    const Shape result = with_first_two_swapped(operands[1]->shape);
    if (!is_filter(old->shape) ||
        std::min(result[2].hint(), result[3].hint()) < kWinogradGradientRows ||
        std::min(old->shape[0].offset(), old->shape[1].offset()) < kWinogradGradientChannels) {
      return nullptr;
    }
    const int tile = std::ranges::min({2, 4}, {}, [&](int each) {
      return cost_of(with_first_two_swapped(old->shape), result, each, false);
    });

    Domain domain(b, tile, result);
    Value left = laid_out(0, 0);
    Value image = domain.enter(swapped(left), WinogradSide::Image, window->pad_before);
    Value right = laid_out(1, 0);
    Value gradient = domain.enter(swapped(right), WinogradSide::Result);
    return domain.leave(b.matmul(b.transpose(image, 1, 2), gradient), WinogradSide::Filter, old,
                        left, right);
  });
}

}  // namespace wootz
