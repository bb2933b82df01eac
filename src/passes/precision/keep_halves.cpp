#include "passes/precision/keep_halves.h"

#include <algorithm>

#include "graph/rewrite.h"
#include "graph/views.h"
#include "passes/share_subexpressions.h"
#include "target/product_instructions.h"

namespace wootz {
namespace {

/// With fewer queries, rounding the keys and values takes longer than attending to them.
constexpr int64_t kQueriesWorthRounding = 16;

/// The cast goes before a view, so that it fuses with the producer.
Value rounded(GraphBuilder& b, Value x) {
  Value source = b.cast(source_of(x), DType::BFloat16);
  return x->is<prim::View>() ? copy_node(b, x, {source}) : source;
}

bool has_many_queries(Value attention) {
  return attention->shape.end()[-2].bounds().max >= kQueriesWorthRounding;
}

/// `takes` says whether the template of a node takes factors of a half type.
Graph with_halves(const Graph& graph, bool may_round, bool (*takes)(Value, DType)) {
  const auto rule = [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    const bool is_attention = old->is<prim::Attention>();
    if (old->dtype != DType::Float32) return nullptr;
    if (!is_attention && (old->primitive != Primitive(prim::MatMul{}) || is_integer(old->dtype)))
      return nullptr;
    Values narrow = operands;
    const std::span factors = std::span(narrow).first(is_attention ? 3 : 2);
    for (Value& x : factors) x = is_half(x->dtype) ? x : before_widening(b, x);
    const bool are_halves = std::ranges::all_of(factors, [&](Value x) {
      return x != nullptr && is_half(x->dtype) && x->dtype == factors[0]->dtype;
    });
    if (!are_halves) {
      if (!is_attention || !may_round || !has_many_queries(old)) return nullptr;
      for (size_t i = 0; i < factors.size(); ++i) factors[i] = rounded(b, operands[i]);
    }
    if (!takes(old, factors[0]->dtype)) return nullptr;
    return b.add(old->primitive, narrow, old->dtype, old->shape);
  };
  return share_subexpressions(rewrite(graph, rule));
}

bool rounds_to_bfloat16(const Precision& precision) {
  return precision.arithmetic == Precision::Arithmetic::BFloat16;
}

}  // namespace

Graph keep_halves(const Graph& graph, const GpuTarget& gpu, const Precision& precision) {
  const bool has_tensor_cores = has_instruction(gpu, warp_tile_of(DType::BFloat16));
  return with_halves(graph, has_tensor_cores && rounds_to_bfloat16(precision),
                     [](Value, DType) { return true; });
}

Graph keep_bfloat16_attention(const Graph& graph, const Precision& precision) {
  return with_halves(graph, rounds_to_bfloat16(precision), [](Value node, DType dtype) {
    const Sym& depth = node->operands[0]->shape.back();
    return node->is<prim::Attention>() && dtype == DType::BFloat16 && has_many_queries(node) &&
           depth.is_constant() && divide_exactly(depth, 2);
  });
}

}  // namespace wootz
