// Type promotion, broadcasting, and the functions of elements that several families share.
#pragma once

#include <limits>

#include "tensor/default_dtype.h"
#include "tensor/tensor.h"

namespace wootz::ops {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// `torch.promote_types`.
DType promote(DType a, DType b);
/// `torch.result_type`: within a category, tensors outrank those of rank 0, which outrank numbers.
DType result_type(const Tensors& operands);
/// The dtype that arithmetic on `dtype` is done in.
constexpr DType widen(DType dtype) { return is_half(dtype) ? DType::Float32 : dtype; }
constexpr bool is_inexact(DType dtype) { return is_floating(dtype) || is_complex(dtype); }
inline DType floating(DType dtype) { return is_inexact(dtype) ? dtype : default_dtype(); }
/// `torch.finfo(dtype).max` and `.eps`.
double largest(DType dtype);
double epsilon(DType dtype);

/// Where sizes differ only in form the simpler is taken, and `broadcast_to` checks the other.
Shape broadcast_shapes(const Shape& a, const Shape& b);
Shape broadcast_shapes(const Tensors& operands);

/// `value` is a number or a tensor that broadcasts to `shape`.
Tensor full(GraphBuilder& graph, DType dtype, const Shape& shape, Tensor value);
inline Tensor full_like(Tensor x, Tensor value) {
  return full(x.graph(), x.dtype(), x.shape(), value);
}
/// int64 elements, each `expression` of its `coordinates(shape)`.
inline Tensor iota(GraphBuilder& graph, const Shape& shape, const Sym& expression) {
  return {graph, graph.iota(shape, expression)};
}
inline Tensor arange(GraphBuilder& graph, const Sym& count) {
  return iota(graph, {count}, Sym::variable(0, count));
}
/// An expression can double in length at each step, so a file is held to a limit.
void require_short(const Sym& size);
/// A new symbol that takes the value of a tensor of one integer, known to lie in `range`.
Sym read_size(Tensor scalar, Range range, int64_t hint);
/// Raises `rule` when the model runs, unless every element is true.
void check_everywhere(Tensor holds, std::string_view rule, ErrorKind kind = ErrorKind::Value);

Tensor where(Tensor condition, Tensor a, Tensor b);
inline Tensor maximum(Tensor a, Tensor b) { return apply(ScalarOp::Max, a, b); }
inline Tensor minimum(Tensor a, Tensor b) { return apply(ScalarOp::Min, a, b); }
inline Tensor clamp(Tensor x, Tensor low, Tensor high) { return minimum(maximum(x, low), high); }
inline Tensor abs(Tensor x) { return x.dtype() == DType::Bool ? x : apply(ScalarOp::Abs, x); }
inline Tensor floor(Tensor x) { return apply(ScalarOp::Floor, x); }
inline Tensor ceil(Tensor x) { return apply(ScalarOp::Ceil, x); }
inline Tensor sqrt(Tensor x) { return apply(ScalarOp::Sqrt, x); }
inline Tensor rsqrt(Tensor x) { return 1 / sqrt(x); }
inline Tensor exp(Tensor x) { return apply(ScalarOp::Exp, x); }
inline Tensor log(Tensor x) { return apply(ScalarOp::Log, x); }
inline Tensor log1p(Tensor x) { return apply(ScalarOp::Log1p, x); }
inline Tensor tanh(Tensor x) { return apply(ScalarOp::Tanh, x); }
inline Tensor sigmoid(Tensor x) { return 1 / (1 + exp(-x)); }
inline Tensor is_nan(Tensor x) { return x != x; }
inline Tensor truth(Tensor x) { return x.to(DType::Bool); }
Tensor sign_bit(Tensor x);
Tensor hypot(Tensor a, Tensor b);
Tensor copy_sign(Tensor magnitude, Tensor sign);
/// Python's `//`, `%` and `**`. Floats are not of a half type.
Tensor floor_divide(Tensor a, Tensor b);
Tensor remainder(Tensor a, Tensor b);
Tensor power(Tensor base, Tensor exponent);

}  // namespace wootz::ops
