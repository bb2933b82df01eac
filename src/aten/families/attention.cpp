// Scaled dot-product attention.
#include <cmath>

#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/contraction.h"

namespace wootz::ops {
namespace {

/// Written out, since the weights are needed one by one.
Tensor attend_with_dropout(Tensor query, Tensor key, Tensor value, MaybeTensor bias,
                           const prim::Attention& attributes, double probability) {
  GraphBuilder& graph = query.graph();
  Tensor scores = matmul(query * attributes.scale, key.transpose(-2, -1));
  if (bias) scores = scores + *bias;
  if (attributes.causal) {
    const Tensor is_seen =
        arange(graph, key.size(-2)) <= arange(graph, query.size(-2)).unsqueeze(1);
    scores = where(is_seen, scores, -kInfinity);
  }
  const Tensor weights = call(graph, "aten._safe_softmax.default", {{scores}, {Tensor(-1)}})[0];
  return matmul(
      call(graph, "aten.dropout.default", {{weights}, {Tensor(probability)}, {Tensor(true)}})[0],
      value);
}

Tensor attention(Tensor query, Tensor key, Tensor value, MaybeTensor mask, double dropout,
                 bool causal, MaybeTensor scale, bool grouped) {
  require(query.rank() >= 2 && key.rank() >= 2 && value.rank() >= 2,
          "each operand needs at least two axes");
  require(
      is_floating(query.dtype()) && key.dtype() == query.dtype() && value.dtype() == query.dtype(),
      "the queries, keys and values must have one floating dtype");
  GraphBuilder& graph = query.graph();
  const Sym head_size = query.size(-1);
  check(graph, equal(head_size, key.size(-1)), "the queries and the keys differ in head size");
  check(graph, equal(key.size(-2), value.size(-2)), "there must be a value for each key");
  if (grouped) {
    key = share_heads(key, query.size(-3));
    value = share_heads(value, query.size(-3));
  }

  prim::Attention attributes{.causal = causal};
  if (const auto constant = scale ? scale->constant() : std::nullopt) {
    attributes.scale = constant->as_double();
  } else if (!scale && head_size.is_constant()) {
    attributes.scale = 1 / std::sqrt(static_cast<double>(head_size.offset()));
  } else {
    query = query * (scale ? *scale : rsqrt(query.number(head_size).to(query.dtype())));
  }

  Shape batch;
  for (const Tensor x : {query, key, value})
    batch = broadcast_shapes(batch, Shape(x.shape().begin(), x.shape().end() - 2));
  const auto batched = [&](Tensor x, const Sym& rows, const Sym& columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return x.broadcast_to(shape).value();
  };
  Value bias = nullptr;
  if (mask) {
    const Tensor additive =
        mask->dtype() == DType::Bool
            ? where(*mask, full(graph, query.dtype(), mask->shape(), 0), -kInfinity)
            : mask->to(query.dtype());
    bias = batched(additive, query.size(-2), key.size(-2));
  }
  const Values operands{batched(query, query.size(-2), head_size),
                        batched(key, key.size(-2), head_size),
                        batched(value, key.size(-2), value.size(-1))};
  if (dropout != 0)
    return attend_with_dropout(
        query.wrap(operands[0]), query.wrap(operands[1]), query.wrap(operands[2]),
        bias != nullptr ? query.wrap(bias) : MaybeTensor(), attributes, dropout);
  return query.wrap(graph.attention(operands[0], operands[1], operands[2], bias, attributes));
}

}  // namespace

void declare_attention(Family& ops) {
  const char* heads = "t(2, 4, 5, 8), t(2, 4, 19, 8), t(2, 4, 19, 8)";
  ops.add(
      "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? "
      "attn_mask=None, float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool "
      "enable_gqa=False) -> Tensor",
      Compute::Contraction, attention,
      format(
          "{0}; {0}, is_causal=True, scale=0.25; {0}, mask(2, 1, 5, 19) & mask(5, 1); {0}, t(5, "
          "19); "
          "t(1, 6, 3, 4), t(1, 2, 7, 4), t(1, 2, 7, 4), enable_gqa=True; t(3, 4), t(5, 4), t(5, 2)",
          heads));
}

}  // namespace wootz::ops
