#include "schedule/attention_scores.h"

#include "graph/dropout.h"
#include "schedule/expr_emitter.h"
#include "schedule/register_tile.h"

namespace wootz {

const prim::Attention& attention_of(const Anchor& anchor) {
  if (const auto* form = trained_attention(anchor.primitive)) return form->attention;
  const auto* flex = std::get_if<prim::FlexAttention>(&anchor.primitive);
  return flex != nullptr ? flex->attention : std::get<prim::Attention>(anchor.primitive);
}

const AnchorOperand* bias_of(const Anchor& anchor) {
  const auto* form = trained_attention(anchor.primitive);
  const bool has_bias =
      form != nullptr ? form->has_bias : anchor.operands.size() > 3 && !anchor.score_function;
  return has_bias ? &anchor.operands[3] : nullptr;
}

double dropout_of(const Anchor& anchor) {
  const auto* form = trained_attention(anchor.primitive);
  return form != nullptr ? form->dropout : 0;
}

Reg load_tickets(KernelBuilder& b, const Anchor& anchor, Ticket of, const Index& batch,
                 const Sym& row, const Lanes& lanes) {
  const AnchorOperand& tickets =
      anchor.operands[trained_attention(anchor.primitive)->first_ticket() + static_cast<int>(of)];
  return b.load(memory_of(tickets), tickets.offset_at(extended(batch, {row, 0})), lanes);
}

Reg unless_dropped(Reg weight, Reg query_ticket, Reg key_ticket, double dropout) {
  const Reg kept = is_kept(
      query_ticket, key_ticket, dropout, [&](int64_t number) { return key_ticket.like(number); },
      [](Reg x, int by) { return x >> by; });
  return select(kept, weight, weight.like(0));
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
