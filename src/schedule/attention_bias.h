#pragma once

#include "graph/graph.h"
#include "kernel/kernel_builder.h"

namespace wootz {

/// What every attention template makes of a scaled product and its bias.
inline Reg with_bias(Reg product, Reg bias, const prim::Attention& attention) {
  if (!attention.low_bias_replaces) return product + bias;
  return select(bias <= bias.like(prim::Attention::kLowBias), bias, product + bias);
}

}  // namespace wootz
