#include "passes/fold_into_matmuls.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "passes/substitute.h"
#include "passes/views.h"

namespace wootz {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace): patterns read as expressions
using enum ScalarOp;

/// An infinite scale would turn a finite sum into infinities that cancel.
bool is_plainly_finite(Value x) {
  if (const auto* full = x->as<prim::Full>()) return std::isfinite(full->value.as_double());
  const auto* weight = source_of(x)->as<prim::Weight>();
  if (weight == nullptr || x->dtype != DType::Float32) return false;
  const std::span elements(reinterpret_cast<const float*>(weight->data.data()),
                           static_cast<size_t>(weight->data.num_elements()));
  return std::ranges::all_of(elements, [](float element) { return std::isfinite(element); });
}

}  // namespace

Graph fold_into_matmuls(const Graph& graph) {
  const GraphFacts facts(graph);
  Value x = nullptr;
  Value weight = nullptr;
  Value bias = nullptr;
  Value scale = nullptr;
  const Matcher product = where(
      facts.used_once(reshape(facts.used_once(matmul(any(x), facts.constant(weight))))),
      [&](Value y) {
        return weight->rank() == 2 && y->rank() > 0 && y->shape.back() == weight->shape.back();
      });
  const Matcher biased = facts.used_once(pointwise(Add, {product, facts.column_constant(bias)}));
  const Matcher finite = where(facts.column_constant(scale), is_plainly_finite);

  const auto columns_of = [](GraphBuilder& b, Value y) {
    return vector_along(b, y, y->rank() - 1);
  };
  const auto folded = [&](GraphBuilder& b, const Copies& copy) {
    Value factors = spread_along(b, columns_of(b, copy(scale)), weight->shape, 1);
    return b.reshape(b.matmul(copy(x), b.pointwise(Mul, {copy(weight), factors})), scale->shape);
  };
  const auto folded_with_bias = [&](GraphBuilder& b, const Copies& copy) {
    Value shifts = b.pointwise(Mul, {columns_of(b, copy(bias)), columns_of(b, copy(scale))});
    return b.pointwise(Add,
                       {folded(b, copy), spread_along(b, shifts, bias->shape, bias->rank() - 1)});
  };
  return substitute(graph, {{.from = pointwise(Mul, {product, finite}), .to = folded},
                            {.from = pointwise(Mul, {biased, finite}), .to = folded_with_bias}});
}

}  // namespace wootz
