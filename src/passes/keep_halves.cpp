#include "passes/keep_halves.h"

#include <algorithm>

#include "passes/narrow_products.h"
#include "passes/rewrite.h"
#include "passes/share_subexpressions.h"

namespace wootz {
namespace {

/// With fewer queries, rounding the keys and values takes longer than attending to them.
constexpr int64_t kQueriesWorthRounding = 16;

/// The cast goes before a view, so that it fuses with the producer.
Value rounded(GraphBuilder& b, Value x) {
  Value source = b.cast(source_of(x), DType::BFloat16);
  return x->is<prim::View>() ? copy_node(b, x, {source}) : source;
}

}  // namespace

Graph keep_halves(const Graph& graph, const GpuTarget& gpu, const Precision& precision) {
  const bool may_round =
      gpu.has_tensor_cores() && precision.arithmetic == Precision::Arithmetic::BFloat16;
  const auto rule = [&](GraphBuilder& b, Value old, const Values& operands) -> Value {
    const bool is_attention = old->is<prim::Attention>();
    if (old->dtype != DType::Float32) return nullptr;
    if (!is_attention && old->primitive != Primitive(prim::MatMul{})) return nullptr;
    Values narrow = operands;
    const std::span factors = std::span(narrow).first(is_attention ? 3 : 2);
    for (Value& x : factors) x = is_half(x->dtype) ? x : before_widening(b, x);
    const bool are_halves = std::ranges::all_of(factors, [&](Value x) {
      return x != nullptr && is_half(x->dtype) && x->dtype == factors[0]->dtype;
    });
    if (!are_halves) {
      if (!is_attention || !may_round ||
          old->shape.end()[-2].bounds().max < kQueriesWorthRounding) {
        return nullptr;
      }
      for (size_t i = 0; i < factors.size(); ++i) factors[i] = rounded(b, operands[i]);
    }
    return b.add(old->primitive, narrow, old->dtype, old->shape);
  };
  return share_subexpressions(rewrite(graph, rule));
}

}  // namespace wootz
