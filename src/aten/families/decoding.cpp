// The operators that `wootz.text` puts into a language model while it traces it.
#include "aten/families/families.h"

namespace wootz::ops {
namespace {

Tensor sequence_attention(Tensor query, Tensor key, Tensor value, MaybeTensor sinks, double scale,
                          int64_t window, int64_t chunk, double softcap) {
  require(query.rank() == 3 && key.rank() == 3 && value.rank() == 3,
          "expected [tokens, heads, features]");
  const Shape sizes{query.size(1), query.size(2), key.size(1), value.size(2)};
  support_only(is_static(sizes) && element_count(sizes) != 0, "the heads' sizes must be fixed");
  require(key.size(2) == query.size(2) && value.size(1) == key.size(1) &&
              mod(query.size(1), key.size(1)) == 0,
          "the heads of the keys and values do not fit those of the queries");
  require(window >= 0 && chunk >= 0 && softcap >= 0, "a window or a cap is negative");
  const auto for_each_token = [&](Tensor x) {
    return x.to(DType::Float32).broadcast_to({query.size(0), x.size(1), x.size(2)}).value();
  };
  Values operands{for_each_token(query), for_each_token(key), for_each_token(value)};
  if (sinks) operands.push_back(sinks->to(DType::Float32).reshape({query.size(1)}).value());
  return query.wrap(query.graph().add(prim::SequenceAttention{{scale, window, chunk, softcap}},
                                      operands, DType::Float32,
                                      {query.size(0), query.size(1), value.size(2)}));
}

Tensor expert_matmul(Tensor rows, Tensor matrices, Tensor experts) {
  require(rows.rank() == 2 && matrices.rank() == 3 && matrices.size(1) == rows.size(1),
          "expected rows, and a stack of matrices of their depth");
  support_only(is_static(matrices.shape()) && matrices.numel() != 0,
               "the matrices' sizes must be fixed");
  return rows.wrap(
      rows.graph().add(prim::ExpertMatMul{},
                       {rows.to(DType::Float32).value(), matrices.to(DType::Float32).value(),
                        experts.to(DType::Int64).broadcast_to({rows.size(0)}).value()},
                       DType::Float32, {rows.size(0), matrices.size(2)}));
}

}  // namespace

void declare_decoding(Family& ops) {
  ops.add(
      "wootz::sequence_attention(Tensor query, Tensor key, Tensor value, Tensor? sinks, "
      "float scale, int window, int chunk, float softcap) -> Tensor",
      sequence_attention);
  ops.add("wootz::expert_matmul(Tensor rows, Tensor matrices, Tensor experts) -> Tensor",
          expert_matmul);
}

}  // namespace wootz::ops
