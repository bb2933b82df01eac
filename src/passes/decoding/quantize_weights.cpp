#include "passes/decoding/quantize_weights.h"

#include "graph/analysis.h"
#include "graph/quantized_groups.h"
#include "graph/rewrite.h"
#include "passes/decoding/group_encoding.h"
#include "passes/precision/encodings.h"
#include "passes/precision/pack_tables.h"
#include "tensor/addressing.h"

namespace wootz {
namespace {

using ops::Tensor;

/// For each node, whether it reaches one that `is_end` without passing through a product.
std::vector<bool> find_feeders(const Graph& graph, const std::function<bool(Value)>& is_end) {
  std::vector<bool> feeds(graph.nodes.size());
  for (size_t id = graph.nodes.size(); id-- > 0;) {
    Value node = graph.nodes[id].get();
    feeds[id] = feeds[id] || is_end(node);
    if (!feeds[id] || node->is<prim::MatMul, prim::ExpertMatMul>()) continue;
    for (Value operand : node->operands) feeds[operand->id] = true;
  }
  return feeds;
}

/// For a head or a table, [depth, entries]. It depends on nothing else, so both get the same words.
GroupEncoding for_vocabulary(Tensor matrix) {
  const encodings::Standardized parts = encodings::standardize(matrix);
  return {.bits = 8, .shift = parts.mean.squeeze({1}), .factor = parts.spread.squeeze({1})};
}

Value multiply(GraphBuilder& b, Value old, const Values& operands, GroupEncoding encoding,
               const InputProfile* profile) {
  const bool has_experts = old->is<prim::ExpertMatMul>();
  Tensor rows(b, operands[0]);
  const Tensor right(b, operands[1]);
  const Tensor matrices = has_experts ? right : right.unsqueeze(0);
  ops::Tensors addends;
  if (profile != nullptr) {
    const auto vector = [&](const Buffer& data) { return Tensor(b, b.weight("profile", data)); };
    const Tensor center = vector(profile->center);
    rows = rows - center;
    const Tensor of_center = (matrices * center.unsqueeze(1)).sum({1}).squeeze({1});
    addends.push_back(has_experts ? ops::take_slices(of_center, 0, {b, operands[2]}) : of_center);
    if (!encoding.factor) encoding.factor = vector(profile->factor);
    if (encoding.bits == 4) encoding.importance = vector(profile->importance);
  }
  if (encoding.shift) addends.push_back((rows * *encoding.shift).sum({1}));
  if (encoding.factor) rows = rows * *encoding.factor;
  rows = encodings::padded(rows, 1, kGroupDepth);

  const auto [words, scales] = encode_groups(matrices, encoding);
  Values factors{b.add(prim::QuantizeRows{encoding.bits}, {rows.value()}, DType::Int32,
                       {words.size(2), rows.size(0), kRowWords}),
                 words.value(), scales.value()};
  if (has_experts) factors.push_back(operands[2]);
  Tensor product(b,
                 b.add(prim::QuantizedMatMul{encoding.bits}, factors, DType::Float32, old->shape));
  for (const Tensor& addend : addends) product = product + addend;
  return product.value();
}

Value look_up(GraphBuilder& b, Value old, const Values& operands) {
  const Tensor table(b, operands[0]);
  const Tensor matrix = table.widened().transpose(0, 1);
  const GroupEncoding encoding = for_vocabulary(matrix);
  const auto at_features = [&](const ops::MaybeTensor& vector) {
    const Sym& feature = old->as<prim::Gather>()->addressing.position[1];
    return vector.value_or(0).view(old->shape, {feature});
  };
  const Tensor rest =
      look_up_groups(encode_groups(matrix.unsqueeze(0), encoding), table.shape(), old, operands[1]);
  return (rest * at_features(encoding.factor) + at_features(encoding.shift)).to(old->dtype).value();
}

}  // namespace

std::optional<ProductName> name_of_product(Value node) {
  const bool is_plain = node->primitive == Primitive(prim::MatMul{}) && node->rank() == 2;
  if (!(is_plain || node->is<prim::ExpertMatMul>()) || node->dtype != DType::Float32) return {};
  Value right = node->operands[1];
  const prim::Weight* weight = weight_behind(right);
  if (weight == nullptr || !is_static(right->shape) || has_symbols(position_in_source(right))) {
    return {};
  }
  const int64_t depth = right->shape.end()[-2].offset();
  if (depth < kGroupDepth || right->shape.back().offset() < kQuantizedPanelWidth) return {};
  return ProductName(weight->data.data(), depth);
}

Graph quantize_weights(const Graph& graph, int bits, const InputProfiles& profiles) {
  const std::vector<bool> constant = find_constants(graph);
  const std::vector<bool> routes =
      find_feeders(graph, [](Value node) { return node->is<prim::ArgSort>(); });
  const std::vector<bool> is_head =
      find_feeders(graph, [&](Value node) { return node == graph.outputs.front().value; });
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (constant[old->id]) return nullptr;
    if (looks_up_rows(old)) {
      Value table = old->operands[0];
      const bool suits =
          constant[table->id] && weight_behind(table) != nullptr && is_vocabulary(table);
      return suits ? look_up(b, old, operands) : nullptr;
    }
    const std::optional<ProductName> name = name_of_product(old);
    if (!name || routes[old->id]) return nullptr;
    const bool takes_vocabulary = is_head[old->id] && old->is<prim::MatMul>();
    const auto profile = profiles.find(*name);
    return multiply(b, old, operands,
                    takes_vocabulary ? for_vocabulary({b, operands[1]}) : GroupEncoding{bits},
                    profile != profiles.end() ? &profile->second : nullptr);
  });
}

}  // namespace wootz
