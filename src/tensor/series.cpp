#include "tensor/series.h"

namespace wootz::ops {

Coefficients progression(double first, int count, const std::function<double(double)>& ratio) {
  Coefficients terms{first};
  for (int k = 1; k < count; ++k) terms.push_back(terms.back() * ratio(k));
  return terms;
}

Tensor polynomial(Tensor x, const Coefficients& coefficients) {
  Tensor sum = full_like(x, coefficients.back());
  for (size_t k = coefficients.size() - 1; k > 0; --k) sum = sum * x + coefficients[k - 1];
  return sum;
}

}  // namespace wootz::ops
