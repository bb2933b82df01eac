#include "schedule/attention_scores.h"

#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {

const prim::Attention& attention_of(const Anchor& anchor) {
  const auto* flex = std::get_if<prim::FlexAttention>(&anchor.primitive);
  return flex != nullptr ? flex->attention : std::get<prim::Attention>(anchor.primitive);
}

const AnchorOperand* bias_of(const Anchor& anchor) {
  return anchor.operands.size() > 3 && !anchor.score_function ? &anchor.operands[3] : nullptr;
}

Reg with_score_function(Reg product, const Anchor& anchor, const Index& batch, const Sym& query,
                        const Sym& key) {
  if (!anchor.score_function) return product;
  KernelBuilder& b = *product.builder;
  const Nest& function = *anchor.score_function;
  const auto last_of = [&](int operand) { return anchor.operands[operand].shape[2] - 1; };
  const Index place = extended(batch, {min(query, last_of(0)), min(key, last_of(1))});
  ExprEmitter emitter(b, function);
  emitter.set_lanes(Lanes::all(product.width));
  for (ExprId id = 0; id < std::ssize(function.exprs); ++id) {
    const Expr& expr = function.exprs[id];
    if (const auto* given = expr.as<expr::AnchorValue>()) {
      emitter.set_value(id, given->argument == 0
                                ? product
                                : b.convert(b.index(place[given->argument - 1]), expr.dtype));
    }
  }
  return b.splat(emitter.emit(function.store.value), product.width);
}

}  // namespace wootz
