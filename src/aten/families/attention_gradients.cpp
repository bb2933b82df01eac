// Attention as autograd records it. The forward pass keeps one number for each query, from which
// the backward pass makes the weights again.
#include "aten/call.h"
#include "aten/families/families.h"
#include "tensor/contraction.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

constexpr int kHeads = 1;

/// Keys or values, with each head repeated for the queries of its group.
Tensor for_each_query_head(Tensor x, Tensor query) {
  require(x.rank() == 4 && query.rank() == 4, "each operand must have four axes");
  if (x.size(kHeads) == query.size(kHeads)) return x.widened();
  Shape shape = x.shape();
  shape[kHeads] = query.size(kHeads);
  Index position = coordinates(shape);
  position[kHeads] = floor_div(position[kHeads], floor_div(shape[kHeads], x.size(kHeads)));
  return x.widened().view(shape, position);
}

/// The gradient of `x`, from that of `for_each_query_head(x)`.
Tensor sum_groups(Tensor gradient, Tensor x) {
  const Sym heads = x.size(kHeads);
  if (gradient.size(kHeads) == heads) return gradient.to(x.dtype());
  return gradient.unflatten(kHeads, {heads, floor_div(gradient.size(kHeads), heads)})
      .sum({kHeads + 1})
      .squeeze({kHeads + 1})
      .to(x.dtype());
}

Tensor scale_of(Tensor query, const MaybeTensor& scale) {
  return scale ? *scale : rsqrt(query.number(query.size(-1)).to(DType::Float64)).as_number();
}

Tensor scores_of(Tensor query, Tensor key, bool causal, const MaybeTensor& mask,
                 const MaybeTensor& scale) {
  Tensor scores = matmul(query.widened(), for_each_query_head(key, query).transpose(-2, -1)) *
                  scale_of(query, scale);
  if (mask) {
    scores = mask->dtype() == DType::Bool ? where(*mask, scores, -kInfinity)
                                          : scores + mask->to(scores.dtype());
  }
  if (!causal) return scores;
  GraphBuilder& graph = query.graph();
  return where(arange(graph, key.size(-2)) <= arange(graph, query.size(-2)).unsqueeze(1), scores,
               -kInfinity);
}

Tensors forward(Tensor query, Tensor key, Tensor value, double dropout, bool causal,
                MaybeTensor mask, MaybeTensor scale) {
  const Tensor output = call(query.graph(), "aten.scaled_dot_product_attention.default",
                             {{query},
                              {key},
                              {value},
                              optional_argument(mask),
                              {Tensor(dropout)},
                              {Tensor(causal)},
                              optional_argument(scale),
                              {Tensor(true)}})[0];
  const Tensor log_sum = logsumexp(scores_of(query, key, causal, mask, scale), {3}).squeeze({3});
  return {output, where(log_sum == -kInfinity, 0, log_sum)};
}

Tensors backward(Tensor gradient, Tensor query, Tensor key, Tensor value, Tensor output,
                 Tensor log_sum, double dropout, bool causal, MaybeTensor mask, MaybeTensor scale) {
  require(dropout == 0, "this form of attention has no dropout");
  gradient = gradient.widened();
  const Tensor weights = exp(scores_of(query, key, causal, mask, scale) - log_sum.unsqueeze(-1));
  const Tensor weight_gradient =
      matmul(gradient, for_each_query_head(value, query).transpose(-2, -1));
  const Tensor score_gradient =
      weights * (weight_gradient - (gradient * output.widened()).sum({3})) * scale_of(query, scale);
  return {matmul(score_gradient, for_each_query_head(key, query)).to(query.dtype()),
          sum_groups(matmul(score_gradient.transpose(-2, -1), query.widened()), key),
          sum_groups(matmul(weights.transpose(-2, -1), gradient), value)};
}

}  // namespace

void declare_attention_gradients(Family& ops) {
  const std::string queries = "t(2, 4, 5, 8, low=-1, high=1)";
  const std::string heads = format("{0}, {1}, {1}", queries, "t(2, 4, 19, 8, low=-1, high=1)");
  ops.add(
      "_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float "
      "dropout_p=0.0, bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) -> "
      "(Tensor output, Tensor logsumexp)",
      forward, format("{0}; {0}, 0.0, True, scale=0.5; {0}, attn_mask=t(5, 19)", heads));
  ops.add(
      "_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, Tensor "
      "key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, *, "
      "Tensor? attn_mask=None, float? scale=None) -> (Tensor grad_query, Tensor grad_key, Tensor "
      "grad_value)",
      backward,
      format("{0}, {1}, {0}, t(2, 4, 5, low=3).to(torch.promote_types(t().dtype, float32)), 0.0, "
             "True",
             queries, heads));
}

}  // namespace wootz::ops
