#include "passes/precision/int4_weights.h"

#include <algorithm>

#include "graph/analysis.h"
#include "graph/packing.h"
#include "graph/views.h"
#include "tensor/elementwise.h"

namespace wootz {
namespace {

using ops::Tensor;

constexpr int kGroup = traits_of(prim::Packing::CentredNibbles).depth;
constexpr int kHighestNibble = 15;

std::optional<double> number_in(Value x) {
  const auto* full = source_of(x)->as<prim::Full>();
  return full != nullptr ? std::optional(full->value.as_double()) : std::nullopt;
}

/// What must be added to the integers for all of them to be nibbles.
std::optional<int> bias_of_nibbles(Value integers) {
  Value x = source_of(integers);
  if (applies(x, ScalarOp::And)) {
    const std::optional<double> mask = number_in(x->operands[1]);
    return mask && *mask >= 0 && *mask <= kHighestNibble ? std::optional(0) : std::nullopt;
  }
  const auto* weight = x->as<prim::Weight>();
  if (weight == nullptr || size_in_bits(x->dtype) != 8) return std::nullopt;
  const int bias = x->dtype == DType::Int8 ? kCentralNibble : 0;
  const auto fits = [&](std::byte code) {
    return static_cast<uint8_t>(std::to_integer<int>(code) + bias) <= kHighestNibble;
  };
  return std::ranges::all_of(weight->data.bytes(), fits) ? std::optional(bias) : std::nullopt;
}

/// An operand of the pointwise node that `x` shows, seen as `x` sees that node.
Tensor operand_of(Tensor x, size_t which) {
  return x.wrap(source_of(x.value())->operands[which])
      .view(x.shape(), position_in_source(x.value()));
}

/// The one element of each group. Nothing if they may differ.
ops::MaybeTensor of_groups(Tensor x) {
  const Tensor groups = x.unflatten(-2, {floor_div(x.size(-2), kGroup), kGroup});
  if (!number_in(x.value()) && !repeats_along(groups.value(), groups.axis(-2))) return std::nullopt;
  return groups.slice(-2, 0, 1);
}

bool shows(Tensor x, ScalarOp op) { return applies(source_of(x.value()), op); }

}  // namespace

std::optional<Int4Weights> as_int4_weights(Tensor matrices) {
  if (!divide_exactly(matrices.size(-2), kGroup) || !shows(matrices, ScalarOp::Mul))
    return std::nullopt;
  Tensor codes = operand_of(matrices, 0);
  ops::MaybeTensor zeros;
  std::optional<double> common_zero = 0;
  if (shows(codes, ScalarOp::Sub)) {
    const Tensor subtracted = operand_of(codes, 1);
    common_zero = number_in(subtracted.value());
    zeros = of_groups(subtracted);
    if (!zeros) return std::nullopt;
    codes = operand_of(codes, 0);
  }
  Value cast = source_of(codes.value());
  if (!cast->is<prim::Cast>() || !is_integer(cast->operands[0]->dtype)) return std::nullopt;
  const ops::MaybeTensor scales = of_groups(operand_of(matrices, 1));
  if (!scales) return std::nullopt;
  const std::optional<int> bias = bias_of_nibbles(cast->operands[0]);
  if (!bias) return std::nullopt;
  if (common_zero == kCentralNibble - *bias) return Int4Weights{codes + *bias, *scales, {}};
  return Int4Weights{codes + *bias, *scales, zeros.value_or(full_like(*scales, 0)) + *bias};
}

}  // namespace wootz
