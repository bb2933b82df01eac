// What the special functions are built from. They compute in float64, whatever the operands' dtype.
#pragma once

#include <functional>
#include <vector>

#include "tensor/elementwise.h"

namespace wootz::ops {

using Coefficients = std::vector<double>;

/// `count` terms from `first` on. Term `k` is the one before it times `ratio(k)`.
Coefficients progression(double first, int count, const std::function<double(double)>& ratio);
/// The polynomial in `x`, with the constant term first.
Tensor polynomial(Tensor x, const Coefficients& coefficients);

/// The lowering that applies `Function` in float64.
template <Tensor (*Function)(Tensor)>
Tensor in_float64(Tensor x) {
  return Function(x.to(DType::Float64)).to(x.dtype());
}

/// Either operand may be a number.
template <Tensor (*Function)(Tensor, Tensor)>
Tensor in_float64(Tensor a, Tensor b) {
  const Shape shape = broadcast_shapes({a, b});
  const auto operand = [&](Tensor x) { return full(x.graph(), DType::Float64, shape, x); };
  return Function(operand(a), operand(b)).to(floating(result_type({a, b})));
}

inline Tensor sin(Tensor x) { return apply(ScalarOp::Sin, x); }
inline Tensor cos(Tensor x) { return apply(ScalarOp::Cos, x); }

}  // namespace wootz::ops
