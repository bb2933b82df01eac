#include "nest/flops.h"

#include <span>
#include <vector>

#include "graph/quantized_groups.h"
#include "graph/routines.h"

namespace wootz {
namespace {

int64_t sum_of_prime_factors(int64_t number) {
  int64_t sum = 0;
  for (int64_t factor = 2; factor <= number / factor; ++factor) {
    for (; number % factor == 0; number /= factor) sum += factor;
  }
  return number > 1 ? sum + number : sum;
}

}  // namespace

Sym count_flops(const Nest& nest) {
  const Shape shape = extents_of(nest.axes);
  const Sym points = element_count(shape);
  if (nest.anchor) {
    const std::vector<AnchorOperand>& operands = nest.anchor->operands;
    const Primitive& primitive = nest.anchor->primitive;
    if (std::holds_alternative<prim::MatMul>(primitive) ||
        std::holds_alternative<prim::ExpertMatMul>(primitive)) {
      return 2 * points * operands[0].shape.back();
    }
    if (std::holds_alternative<prim::QuantizedMatMul>(primitive))
      return 2 * points * operands[0].shape[0] * kGroupDepth;
    if (std::holds_alternative<prim::Convolution>(primitive)) {
      return 2 * points * element_count(std::span(operands[1].shape).subspan(1));
    }
    if (const auto* sparse = std::get_if<prim::SparseMatMul>(&primitive)) {
      if (sparse->side == prim::SparseSide::Result) return 2 * points * operands[0].shape.back();
      return sparse->side == prim::SparseSide::Left
                 ? 2 * element_count(operands[0].shape) * shape.back()
                 : 2 * element_count(operands[1].shape) * shape.end()[-2];
    }
    if (const auto* routine = std::get_if<prim::Routine>(&primitive);
        routine != nullptr && routine->kind == prim::RoutineKind::Fourier) {
      return 2 * points * sum_of_prime_factors(operands[1].shape.end()[-2].hint());
    }
    if (std::holds_alternative<prim::SemiStructuredMatMul>(primitive))
      return points * operands[0].shape.back();
    if (std::holds_alternative<prim::Attention>(primitive) || nest.anchor->score_function ||
        trained_attention(primitive) != nullptr) {
      const Shape& queries = operands[0].shape;
      const Sym scores =
          element_count(std::span(queries).first(queries.size() - 1)) * operands[1].shape.end()[-2];
      const Sym& width = operands[2].shape.back();
      return std::holds_alternative<prim::AttentionBackward>(primitive)
                 ? 2 * scores * (3 * queries.back() + 2 * width)
                 : 2 * scores * (queries.back() + width);
    }
  }
  // Each operation runs once for each point of the axes that it depends on.
  Axes axes = nest.axes;
  for (const Expr& expr : nest.exprs) {
    const auto* reduce = expr.as<expr::Reduce>();
    if (reduce != nullptr && (variables_of(reduce->axes) & variables_of(axes)).none()) {
      axes.insert(axes.end(), reduce->axes.begin(), reduce->axes.end());
    }
  }
  const std::vector<VariableSet> depends = dependencies(nest);
  Sym flops = 0;
  for (size_t id = 0; id < nest.exprs.size(); ++id) {
    const Expr& expr = nest.exprs[id];
    const bool folds = expr.as<expr::Reduce>() != nullptr;
    if (!is_floating(expr.dtype) || (!folds && expr.as<expr::Apply>() == nullptr)) continue;
    Sym count = 1;
    for (const Axis& axis : axes) {
      if (depends[folds ? expr.operands[0] : id].test(axis.variable)) count = count * axis.extent;
    }
    flops = flops + count;
  }
  return flops;
}

}  // namespace wootz
