#include "passes/precision/widen_bfloat16.h"

#include <unordered_map>

#include "graph/rewrite.h"

namespace wootz {

Graph widen_bfloat16(const Graph& graph) {
  std::unordered_map<Value, Value> known;
  // The cast goes before what fixes the layout, so that it fuses with the producer.
  const std::function<Value(GraphBuilder&, Value)> widened = [&](GraphBuilder& b, Value x) {
    Value& wide = known[x];
    if (wide != nullptr) return wide;
    if (!x->is<prim::View, prim::Pad, prim::Materialize>()) return wide = b.cast(x, DType::Float32);
    return wide = b.add(x->primitive, {widened(b, x->operands[0])}, DType::Float32, x->shape);
  };
  return rewrite(graph, [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    if (!old->is<prim::MatMul>() || operands[0]->dtype != DType::BFloat16) return nullptr;
    return copy_node(b, old, {widened(b, operands[0]), operands[1]});
  });
}

}  // namespace wootz
