#include "passes/merge_matmuls.h"

#include <algorithm>
#include <unordered_map>

#include "graph/substitute.h"
#include "graph/views.h"

namespace wootz {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace): patterns read as expressions

/// Up to this many rows, a pass over the result costs less than a launch.
constexpr int64_t kFewRows = 16;

struct Layer {
  Value weight = nullptr;
  Value bias = nullptr;
  Value result = nullptr;  // the last node that the merged layer replaces
};

/// A later layer's constants may come after the place where the merged layer goes.
Value copy_early(GraphBuilder& b, Value constant, const Copies& copy, Value now) {
  if (constant->id < now->id) return copy(constant);
  Values operands;
  for (Value operand : constant->operands) operands.push_back(copy_early(b, operand, copy, now));
  return copy_node(b, constant, operands);
}

/// Whether `copy_early` has little to do.
bool is_shallow(Value constant, int depth = 4) {
  return std::ranges::all_of(constant->operands,
                             [&](Value x) { return depth > 0 && is_shallow(x, depth - 1); });
}

class Merger {
 public:
  explicit Merger(const Graph& graph) {
    const GraphFacts facts(graph);
    Value x = nullptr;
    Layer layer;
    Value product = nullptr;
    const Matcher plain = capture(
        product, where(matmul(any(x), where(facts.constant(layer.weight),
                                            [](Value w) { return is_shallow(w); })),
                       [](Value y) { return y->rank() == 2 && y->shape.back().is_constant(); }));
    const Matcher biased =
        where(pointwise(ScalarOp::Add, {facts.used_once(reshape(facts.used_once(plain))),
                                        facts.column_constant(layer.bias)}),
              [&](Value y) {
                return y->shape.back() == product->shape.back() && is_shallow(layer.bias);
              });

    std::vector<bool> has_epilogue(graph.nodes.size());
    for (const auto& node : graph.nodes) {
      if (plain(node.get())) {
        layers_[x].push_back({layer.weight, nullptr, node.get()});
      } else if (biased(node.get())) {
        *std::ranges::find(layers_[x], product, &Layer::result) = {layer.weight, layer.bias,
                                                                   node.get()};
      }
      for (Value operand : node->operands) {
        if (node->is<prim::Pointwise, prim::Cast>()) has_epilogue[source_of(operand)->id] = true;
      }
    }
    for (auto& [input, layers] : layers_) {
      if (input->shape[0].hint() > kFewRows)
        std::erase_if(layers, [&](const Layer& each) { return has_epilogue[each.result->id]; });
      if (layers.size() < 2) continue;
      for (const Layer& each : layers) inputs_[each.result] = input;
    }
  }

  Value replace(GraphBuilder& b, Value old, const Copies& copy) {
    const auto found = inputs_.find(old);
    if (found == inputs_.end()) return nullptr;
    const std::vector<Layer>& layers = layers_[found->second];
    Value& merged = merged_[found->second];
    if (merged == nullptr) merged = merge(b, copy(found->second), layers, copy, old);
    Sym start = 0;
    for (auto each = layers.begin(); each->result != old; ++each)
      start = start + each->weight->shape[1];
    return b.reshape(b.slice(merged, 1, start, old->shape.back()), old->shape);
  }

 private:
  static Value merge(GraphBuilder& b, Value x, const std::vector<Layer>& layers, const Copies& copy,
                     Value now) {
    Values weights;
    Values biases;
    for (const auto& [weight, bias, result] : layers) {
      weights.push_back(copy_early(b, weight, copy, now));
      // Adding a negative zero changes nothing.
      biases.push_back(bias == nullptr
                           ? b.full(x->dtype, {weight->shape[1]}, -0.0)
                           : vector_along(b, copy_early(b, bias, copy, now), bias->rank() - 1));
    }
    Value product = b.matmul(x, b.concat(weights, 1));
    if (std::ranges::count(layers, nullptr, &Layer::bias) == std::ssize(layers)) return product;
    return b.pointwise(ScalarOp::Add,
                       {product, spread_along(b, b.concat(biases, 0), product->shape, 1)});
  }

  std::unordered_map<Value, std::vector<Layer>> layers_;  // by their input
  std::unordered_map<Value, Value> inputs_;               // by the result of a layer that merges
  std::unordered_map<Value, Value> merged_;               // by the input
};

}  // namespace

Graph merge_matmuls(const Graph& graph) {
  Merger merger(graph);
  return rewrite_widely(graph, [&](GraphBuilder& b, Value old, const Copies& copy) {
    return merger.replace(b, old, copy);
  });
}

}  // namespace wootz
