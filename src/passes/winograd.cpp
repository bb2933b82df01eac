#include "passes/winograd.h"

#include <algorithm>
#include <map>

#include "graph/winograd.h"
#include "passes/layouts.h"
#include "passes/rewrite.h"

namespace wootz {
namespace {

// Costs are counted in float32 multiply-adds. In the time of one element that goes through the
// last-level cache and back, or of one weight that comes from memory, a core does about this many.
constexpr double kTransformCost = 28;
constexpr double kWeightCost = 13;

bool is_eligible(Value node, const prim::Convolution& window) {
  const Shape& weight = node->operands[1]->shape;
  const std::vector<int64_t> ones{1, 1};
  return node->dtype == DType::Float32 && window.stride == ones && window.dilation == ones &&
         window.groups == 1 && is_static(weight) && weight[2] == 3 && weight[3] == 3;
}

/// The best tile, or 0 for the plain convolution.
int choose_tile(Value node, bool constant_weight) {
  const auto size = [](const Sym& extent) { return static_cast<double>(extent.hint()); };
  const Shape& shape = node->shape;
  const double inputs = size(node->operands[1]->shape[1]);
  const double outputs = size(shape[1]);
  // Weights stream in while products are computed, unless they must be transformed first.
  const auto matmul_cost = [&](double matrices, double rows) {
    const double each = constant_weight ? std::max(rows, kWeightCost) : rows + 2 * kTransformCost;
    return matrices * inputs * outputs * each;
  };
  double best = 0.85 * matmul_cost(9, size(shape[0] * shape[2] * shape[3]));
  int choice = 0;
  for (const int tile : {2, 4}) {
    const double points = (tile + 2) * (tile + 2);
    const double tiles = size(shape[0] * ceil_div(shape[2], tile) * ceil_div(shape[3], tile));
    const double cost =
        matmul_cost(points, tiles) + points * tiles * (inputs + outputs) * kTransformCost;
    if (cost < best) std::tie(best, choice) = std::pair(cost, tile);
  }
  return choice;
}

/// [points, 9]: the transform of a filter along both its axes.
Value filter_transform(GraphBuilder& b, int tile) {
  const WinogradMatrices::Matrix filter = winograd_matrices(tile).filter;
  const int64_t points = std::ssize(filter) * std::ssize(filter);
  const Buffer both_axes(DType::Float32, {points, 9});
  auto* element = reinterpret_cast<float*>(both_axes.data());
  for (const std::vector<double>& down : filter) {
    for (const std::vector<double>& across : filter) {
      for (const double y : down) {
        for (const double x : across) *element++ = static_cast<float>(y * x);
      }
    }
  }
  return b.weight("winograd", both_axes);
}

/// [O, C, 3, 3] as [points, C, O].
Value transformed_weight(GraphBuilder& b, Value weight, Value transform) {
  const Sym& outputs = weight->shape[0];
  const Sym& inputs = weight->shape[1];
  Value taps = b.reshape(b.permute(weight, {2, 3, 1, 0}), {9, inputs * outputs});
  return b.reshape(b.matmul(transform, taps), {transform->shape[0], inputs, outputs});
}

}  // namespace

Graph winograd(const Graph& graph) {
  const std::vector<bool> constant = find_constants(graph);
  const std::vector<std::vector<Sym>> strides = choose_strides(graph);
  std::map<int, Value> transforms;  // by tile, so that a weight used twice is transformed once
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    const auto* window = old->as<prim::Convolution>();
    if (window == nullptr || !is_eligible(old, *window)) return nullptr;
    const int tile = choose_tile(old, constant[old->operands[1]->id]);
    if (tile == 0) return nullptr;
    if (!transforms.contains(tile)) transforms[tile] = filter_transform(b, tile);
    Value x =
        strides[old->operands[0]->id][1] == 1 ? operands[0] : with_innermost(b, operands[0], 1);
    const Shape& shape = old->shape;
    const Shape tiles{(tile + 2) * (tile + 2), shape[0], ceil_div(shape[2], tile),
                      ceil_div(shape[3], tile), x->shape[1]};
    Value spread = b.add(prim::WinogradInput{tile, window->pad_before}, {x}, old->dtype, tiles);
    Value products =
        b.matmul(b.reshape(spread, {tiles[0], tiles[1] * tiles[2] * tiles[3], tiles[4]}),
                 transformed_weight(b, operands[1], transforms[tile]));
    return b.add(prim::WinogradOutput{tile},
                 {b.reshape(products, {tiles[0], tiles[1], tiles[2], tiles[3], shape[1]})},
                 old->dtype, shape);
  });
}

}  // namespace wootz
