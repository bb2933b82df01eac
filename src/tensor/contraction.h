// The matrix products that several families are built from. Floats are not of a half type.
#pragma once

#include <string_view>

#include "tensor/tensor.h"

namespace wootz::ops {

/// `torch.matmul`.
Tensor matmul(Tensor a, Tensor b);
/// `x` times the transpose of `weight`, plus `bias`.
Tensor linear(Tensor x, Tensor weight, MaybeTensor bias);
/// `torch.einsum`. The operands are contracted from left to right.
Tensor einsum(std::string_view equation, const Tensors& operands);
/// Repeats each head of keys or values, along dim -3, for the queries of its group.
Tensor share_heads(Tensor x, const Sym& heads);

}  // namespace wootz::ops
