// What the special functions are built from. Most compute in float64, whatever the operands' dtype.
#pragma once

#include <functional>
#include <vector>

#include "tensor/elementwise.h"

namespace wootz::ops {

using Coefficients = std::vector<double>;

/// `count` terms from `first` on. Term `k` is the one before it times `ratio(k)`.
Coefficients progression(double first, int count, const std::function<double(double)>& ratio);
/// `a * b + c`, with the type of `a`. It may be rounded only once.
Tensor multiply_add(Tensor a, Tensor b, Tensor c);
/// The polynomial in `x`, with the constant term first.
Tensor polynomial(Tensor x, const Coefficients& coefficients);

/// The lowering that applies `Function` in float64.
template <Tensor (*Function)(Tensor)>
Tensor in_float64(Tensor x) {
  return Function(x.to(DType::Float64)).to(x.dtype());
}

inline Tensor sin(Tensor x) { return apply(ScalarOp::Sin, x); }
inline Tensor cos(Tensor x) { return apply(ScalarOp::Cos, x); }

}  // namespace wootz::ops
