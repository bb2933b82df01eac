// What every attention template makes of a scaled product.
#pragma once

#include "kernel/kernel_builder.h"
#include "nest/nest.h"

namespace wootz {

/// For the anchor of an Attention or a FlexAttention.
const prim::Attention& attention_of(const Anchor& anchor);
/// Null if there is none.
const AnchorOperand* bias_of(const Anchor& anchor);

inline Reg with_bias(Reg product, Reg bias, const prim::Attention& attention) {
  if (!attention.low_bias_replaces) return product + bias;
  return select(bias <= bias.like(prim::Attention::kLowBias), bias, product + bias);
}

/// Applies the anchor's score function, if it has one. A query or key past the end stands for the
/// last.
Reg with_score_function(Reg product, const Anchor& anchor, const Index& batch, const Sym& query,
                        const Sym& key);

}  // namespace wootz
