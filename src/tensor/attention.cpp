#include "tensor/attention.h"

#include <algorithm>

#include "graph/dropout.h"
#include "tensor/contraction.h"
#include "tensor/elementwise.h"
#include "tensor/matrices.h"
#include "tensor/philox.h"
#include "tensor/statistics.h"

namespace wootz::ops {
namespace {

using Backward = prim::AttentionBackward;

Shape column_for(Tensor matrices) { return extended(batch_of(matrices), {matrices.size(-2), 1}); }

Values values_of(const Tensors& tensors) {
  Values values;
  for (const Tensor x : tensors) values.push_back(x.value());
  return values;
}

Tensor side_result(Tensor main, int index, const Shape& shape) {
  return main.wrap(main.graph().add(prim::SideResult{index}, {main.value()}, main.dtype(), shape));
}

}  // namespace

TrainedAttention TrainedAttention::of(const prim::Attention& attention, Tensors operands,
                                      double dropout) {
  require(dropout >= 0 && dropout <= 1, "the dropout probability must lie between 0 and 1");
  const prim::TrainedAttention form{attention, operands.size() > 3, dropout};
  for (int side = 0; side < 2 && dropout != 0; ++side)
    operands.push_back(draw_words(operands[0].graph(), column_for(operands[side])).first);
  return {form, std::move(operands)};
}

bool TrainedAttention::is_empty() const {
  return std::ranges::any_of(operands, [](Tensor x) { return x.numel() == 0; });
}

Tensors TrainedAttention::forward() const {
  if (is_empty()) return forward_written_out();
  const Tensor query = operands[0];
  const Tensor result = query.wrap(
      query.graph().add(prim::AttentionForward{form}, values_of(operands), query.dtype(),
                        extended(batch_of(query), {query.size(-2), operands[2].size(-1)})));
  return {result, side_result(result, prim::AttentionForward::kLogSums, column_for(query))};
}

Tensors TrainedAttention::backward(const Tensors& rest) const {
  if (is_empty()) return backward_written_out(rest);
  Tensors all = operands;
  all.insert(all.end(), rest.begin(), rest.end());
  const Tensor key = operands[1];
  const Tensor of_keys =
      key.wrap(key.graph().add(Backward{form}, values_of(all), key.dtype(), key.shape()));
  return {of_keys, side_result(of_keys, Backward::OfQueries, operands[0].shape()),
          side_result(of_keys, Backward::OfValues, operands[2].shape())};
}

Tensor TrainedAttention::scores() const {
  Tensor scores = matmul(operands[0], transposed(operands[1])) * form.attention.scale;
  if (form.has_bias) scores = scores + operands[3];
  return form.attention.causal ? where(above_diagonal(scores) > 0, -kInfinity, scores) : scores;
}

Tensor TrainedAttention::after_dropout(Tensor weights) const {
  if (form.dropout == 0) return weights;
  const Tensor kept = is_kept(
      operands[form.first_ticket()], transposed(operands[form.first_ticket() + 1]), form.dropout,
      [](int64_t number) { return Tensor(number); },
      [](Tensor x, int by) { return apply(ScalarOp::ShiftRight, x, by); });
  return where(kept, weights * dropout_gain(form.dropout), 0);
}

Tensors TrainedAttention::forward_written_out() const {
  const Tensor all = scores();
  const Tensor of_seen = logsumexp(all, {all.axis(-1)});
  const Tensor log_sums = where(of_seen == -kInfinity, 0, of_seen);
  if (form.dropout != 0) return {matmul(after_dropout(exp(all - log_sums)), operands[2]), log_sums};
  const Values x = values_of(operands);
  Value bias = form.has_bias ? x[3] : nullptr;
  return {all.wrap(all.graph().attention(x[0], x[1], x[2], bias, form.attention)), log_sums};
}

Tensors TrainedAttention::backward_written_out(const Tensors& rest) const {
  const Tensor gradient = rest[Backward::Gradient];
  const Tensor weights = exp(scores() - rest[Backward::LogSums]);
  const Tensor of_weights = after_dropout(matmul(gradient, transposed(operands[2])));
  const Tensor of_products = weights * (of_weights - rest[Backward::Dots]) * form.attention.scale;
  return {matmul(transposed(of_products), operands[0]), matmul(of_products, operands[1]),
          matmul(transposed(after_dropout(weights)), gradient)};
}

}  // namespace wootz::ops
