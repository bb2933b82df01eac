// Scaled dot-product attention, and the two passes that autograd records for it.
#include "tensor/attention.h"

#include <cmath>

#include "aten/families/families.h"
#include "tensor/contraction.h"
#include "tensor/matrices.h"
#include "tensor/philox.h"

namespace wootz::ops {
namespace {

constexpr int kHeads = -3;

/// A scale that is not known now is applied to the queries instead.
MaybeTensor varying_scale(Tensor query, const MaybeTensor& scale) {
  if (scale ? scale->constant().has_value() : query.size(-1).is_constant()) return std::nullopt;
  return scale ? *scale : rsqrt(query.number(query.size(-1)).to(query.dtype()));
}

TrainedAttention arranged(Tensor query, Tensor key, Tensor value, const MaybeTensor& mask,
                          double dropout, bool causal, const MaybeTensor& scale, bool grouped) {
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
  if (const MaybeTensor factor = varying_scale(query, scale)) {
    query = query * *factor;
  } else {
    attributes.scale = scale ? scale->constant().value_or(1).as_double()
                             : 1 / std::sqrt(static_cast<double>(head_size.offset()));
  }

  Shape batch;
  for (const Tensor x : {query, key, value}) batch = broadcast_shapes(batch, batch_of(x));
  const auto batched = [&](Tensor x, const Sym& rows, const Sym& columns) {
    return x.broadcast_to(extended(batch, {rows, columns}));
  };
  Tensors operands{batched(query, query.size(-2), head_size), batched(key, key.size(-2), head_size),
                   batched(value, key.size(-2), value.size(-1))};
  if (mask) {
    const Tensor additive =
        mask->dtype() == DType::Bool
            ? where(*mask, full(graph, query.dtype(), mask->shape(), 0), -kInfinity)
            : mask->to(query.dtype());
    operands.push_back(batched(additive, query.size(-2), key.size(-2)));
  }
  return TrainedAttention::of(attributes, operands, dropout);
}

Tensor attention(Tensor query, Tensor key, Tensor value, MaybeTensor mask, double dropout,
                 bool causal, MaybeTensor scale, bool grouped) {
  const TrainedAttention x = arranged(query, key, value, mask, dropout, causal, scale, grouped);
  if (dropout != 0) return x.forward()[0];
  return query.wrap(
      query.graph().attention(x.operands[0].value(), x.operands[1].value(), x.operands[2].value(),
                              mask ? x.operands[3].value() : nullptr, x.form.attention));
}

TrainedAttention for_autograd(Tensor query, Tensor key, Tensor value, double dropout, bool causal,
                              const MaybeTensor& mask, const MaybeTensor& scale) {
  require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4,
          "each operand must have four axes");
  // Only the backend gives both passes one seed.
  require(dropout == 0 || GivenSeed::exists(), "this form of attention has no dropout");
  return arranged(query.widened(), key.widened(), value.widened(), mask, dropout, causal, scale,
                  true);
}

Tensors forward(Tensor query, Tensor key, Tensor value, double dropout, bool causal,
                MaybeTensor mask, MaybeTensor scale) {
  const Tensors results = for_autograd(query, key, value, dropout, causal, mask, scale).forward();
  return {results[0].to(query.dtype()), results[1].squeeze({3})};
}

/// The gradient of `x`, from that of its heads as `share_heads` repeats them.
Tensor sum_groups(Tensor gradient, Tensor x) {
  const Sym heads = x.size(kHeads);
  if (gradient.size(kHeads) == heads) return gradient.to(x.dtype());
  return gradient.unflatten(kHeads, {heads, floor_div(gradient.size(kHeads), heads)})
      .sum({2})
      .squeeze({2})
      .to(x.dtype());
}

Tensors backward(Tensor gradient, Tensor query, Tensor key, Tensor value, Tensor output,
                 Tensor log_sums, double dropout, bool causal, MaybeTensor mask,
                 MaybeTensor scale) {
  const TrainedAttention x = for_autograd(query, key, value, dropout, causal, mask, scale);
  const Tensor queries = x.operands[0];
  const Shape rows = extended(batch_of(queries), {queries.size(-2)});
  const auto for_each_query = [&](Tensor y, const Sym& width) {
    return y.to(queries.dtype()).broadcast_to(extended(rows, {width}));
  };
  gradient = for_each_query(gradient, value.size(-1));
  const Tensors of = x.backward({gradient, for_each_query(log_sums.unsqueeze(-1), 1),
                                 (gradient * for_each_query(output, value.size(-1))).sum({3})});
  return {(of[1] * varying_scale(queries, scale).value_or(1)).to(query.dtype()),
          sum_groups(of[0], key), sum_groups(of[2], value)};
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

  const std::string queries = "t(2, 4, 5, 8, low=-1, high=1)";
  const std::string small = format("{0}, {1}, {1}", queries, "t(2, 4, 19, 8, low=-1, high=1)");
  ops.add(
      "_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float "
      "dropout_p=0.0, bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) -> "
      "(Tensor output, Tensor logsumexp)",
      forward, format("{0}; {0}, 0.0, True, scale=0.5; {0}, attn_mask=t(5, 19)", small));
  ops.add(
      "_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, Tensor "
      "key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, *, "
      "Tensor? attn_mask=None, float? scale=None) -> (Tensor grad_query, Tensor grad_key, Tensor "
      "grad_value)",
      backward,
      format("{0}, {1}, {0}, t(2, 4, 5, low=3).to(torch.promote_types(t().dtype, float32)), 0.0, "
             "True",
             queries, small));
}

}  // namespace wootz::ops
