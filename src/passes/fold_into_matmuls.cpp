#include "passes/fold_into_matmuls.h"

#include "graph/substitute.h"
#include "graph/views.h"
#include "passes/foldable_factors.h"

namespace wootz {
namespace {

using namespace match;  // NOLINT(google-build-using-namespace): patterns read as expressions
using enum ScalarOp;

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
  const Matcher moderate =
      where(facts.column_constant(scale), [](Value y) { return is_safe_scale({y}); });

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
  return substitute(graph, {{.from = pointwise(Mul, {product, moderate}), .to = folded},
                            {.from = pointwise(Mul, {biased, moderate}), .to = folded_with_bias}});
}

}  // namespace wootz
