#include "tensor/series.h"

namespace wootz::ops {

Coefficients progression(double first, int count, const std::function<double(double)>& ratio) {
  Coefficients terms{first};
  for (int k = 1; k < count; ++k) terms.push_back(terms.back() * ratio(k));
  return terms;
}

Tensor multiply_add(Tensor a, Tensor b, Tensor c) {
  return a.wrap(a.graph().pointwise(ScalarOp::MulAdd,
                                    {a.value(), full_like(a, b).value(), full_like(a, c).value()}));
}

Tensor polynomial(Tensor x, const Coefficients& coefficients) {
  // Two chains, of the even and of the odd terms, hide each other's latency.
  constexpr size_t kLongestChain = 8;
  const auto chain = [&](Tensor step, size_t first, size_t stride) {
    size_t k = first + (coefficients.size() - 1 - first) / stride * stride;
    Tensor sum = full_like(x, coefficients[k]);
    for (; k > first; k -= stride) sum = multiply_add(sum, step, coefficients[k - stride]);
    return sum;
  };
  if (coefficients.size() <= kLongestChain) return chain(x, 0, 1);
  const Tensor square = x * x;
  return multiply_add(chain(square, 1, 2), x, chain(square, 0, 2));
}

}  // namespace wootz::ops
