// What every attention template makes of a scaled product.
#pragma once

#include "kernel/kernel_builder.h"
#include "nest/nest.h"

namespace wootz {

/// For the anchor of any kind of attention but a paged one.
const prim::Attention& attention_of(const Anchor& anchor);
/// Null if there is none.
const AnchorOperand* bias_of(const Anchor& anchor);

double dropout_of(const Anchor& anchor);
enum class Ticket : uint8_t { OfQuery, OfKey };
/// For an anchor with dropout.
Reg load_tickets(KernelBuilder& b, const Anchor& anchor, Ticket of, const Index& batch,
                 const Sym& row, const Lanes& lanes = {});
/// Zero in the place of a weight that is dropped. The others are not scaled.
Reg unless_dropped(Reg weight, Reg query_ticket, Reg key_ticket, double dropout);

inline Reg with_bias(Reg product, Reg bias, const prim::Attention& attention) {
  if (!attention.low_bias_replaces) return product + bias;
  return select(bias <= bias.like(prim::Attention::kLowBias), bias, product + bias);
}

/// Applies the anchor's score function, if it has one. A query or key past the end stands for the
/// last.
Reg with_score_function(Reg product, const Anchor& anchor, const Index& batch, const Sym& query,
                        const Sym& key);

}  // namespace wootz
