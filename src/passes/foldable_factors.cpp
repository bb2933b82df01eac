// Interval arithmetic, since constants are only computed after the passes have run.
#include "passes/foldable_factors.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

namespace wootz {
namespace {

/// Between these, only a weight beyond 2^96 overflows, and only one below 2^-62 loses digits.
constexpr double kLargestFactor = 0x1p32;
constexpr double kSmallestFactor = 0x1p-64;
/// Shared operands are visited again for each use, so the depth bounds the time.
constexpr int kDeepest = 12;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// All elements are numbers from `low` to `high`, and none but zero is nearer to it than `least`.
struct Bounds {
  double low = kInfinity;
  double high = -kInfinity;
  double least = kInfinity;

  double largest() const { return std::max({-low, high, 0.0}); }
  bool excludes_zero() const { return low > 0 || high < 0; }
};
using MaybeBounds = std::optional<Bounds>;

MaybeBounds bounds_of(std::span<const double> elements) {
  Bounds bounds;
  for (const double x : elements) {
    if (!std::isfinite(x)) return std::nullopt;
    bounds = {std::min(bounds.low, x), std::max(bounds.high, x),
              x == 0 ? bounds.least : std::min(bounds.least, std::abs(x))};
  }
  return bounds;
}

Bounds negated(const Bounds& x) { return {-x.high, -x.low, x.least}; }

Bounds sum(const Bounds& a, const Bounds& b) {
  // What is left of two doubles that cancel is a multiple of the last place of the smaller.
  Bounds result{a.low + b.low, a.high + b.high, std::min(a.least, b.least) * 0x1p-53};
  if (result.excludes_zero()) result.least = std::min(std::abs(result.low), std::abs(result.high));
  return result;
}

Bounds product(const Bounds& a, const Bounds& b) {
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high, a.least * b.least};
}

MaybeBounds apply(ScalarOp op, const Bounds& a, const Bounds& b) {
  switch (op) {
    case ScalarOp::Neg: return negated(a);
    case ScalarOp::Add: return sum(a, b);
    case ScalarOp::Sub: return sum(a, negated(b));
    case ScalarOp::Mul: return product(a, b);
    case ScalarOp::Div:
      if (!b.excludes_zero()) return std::nullopt;
      return product(a, {1 / b.high, 1 / b.low, 1 / b.largest()});
    case ScalarOp::Sqrt:
      if (a.low < 0) return std::nullopt;
      return Bounds{std::sqrt(a.low), std::sqrt(a.high), std::sqrt(a.least)};
    default: return std::nullopt;
  }
}

/// Nothing if `dtype` could overflow, or round to zero what the bounds say is not.
MaybeBounds rounded_to(DType dtype, const Bounds& x) {
  const bool is_narrow = dtype == DType::Float16;
  if (!is_narrow && dtype != DType::BFloat16 && dtype != DType::Float32 && dtype != DType::Float64)
    return std::nullopt;
  if (x.largest() > (is_narrow ? 0x1p15 : 0x1p127)) return std::nullopt;
  if (x.excludes_zero() && x.least < (is_narrow ? 0x1p-24 : 0x1p-126)) return std::nullopt;
  // Widened by more than a rounding, so that a later difference cannot seem to exclude zero.
  const double slack = is_half(dtype) ? 0x1p-7 : 0x1p-22;
  return Bounds{x.low - std::abs(x.low) * slack, x.high + std::abs(x.high) * slack, x.least};
}

/// The box within `data` that holds what `factor`, which is `data` or a view of it, reads.
Buffer part_read_by(Value factor, Buffer data) {
  const auto* view = factor->as<prim::View>();
  for (int axis = 0; view != nullptr && axis < data.rank(); ++axis) {
    const Range read = view->position[axis].bounds();
    const int64_t first = std::clamp<int64_t>(read.min, 0, data.shape()[axis]);
    const int64_t last = std::clamp<int64_t>(read.max, first - 1, data.shape()[axis] - 1);
    data = data.slice(axis, first, last - first + 1);
  }
  return data;
}

MaybeBounds bounds_of(Value x, int depth = kDeepest) {
  if (const auto* full = x->as<prim::Full>()) {
    const double value = full->value.as_double();
    const MaybeBounds bounds = bounds_of({&value, 1});
    return bounds ? rounded_to(x->dtype, *bounds) : std::nullopt;
  }
  if (element_count(x->shape) == 0 || depth == 0) return std::nullopt;
  if (const auto* weight = source_of(x)->as<prim::Weight>()) {
    const Buffer wide = part_read_by(x, weight->data).astype(DType::Float64);
    return bounds_of(
        {reinterpret_cast<const double*>(wide.data()), static_cast<size_t>(wide.num_elements())});
  }
  if (!x->is<prim::View, prim::Cast, prim::Pointwise>()) return std::nullopt;
  MaybeBounds bounds = bounds_of(x->operands[0], depth - 1);
  if (!bounds || x->is<prim::View>()) return bounds;
  if (const auto* pointwise = x->as<prim::Pointwise>()) {
    const MaybeBounds other =
        x->operands.size() == 2 ? bounds_of(x->operands[1], depth - 1) : bounds;
    bounds = other ? apply(pointwise->op, *bounds, *other) : std::nullopt;
  }
  return bounds ? rounded_to(x->dtype, *bounds) : std::nullopt;
}

}  // namespace

bool is_safe_scale(const Values& factors) {
  Bounds all{1, 1, 1};
  for (Value factor : factors) {
    const MaybeBounds bounds = bounds_of(factor);
    if (!bounds) return false;
    all = product(all, *bounds);
  }
  return all.largest() <= kLargestFactor && all.least >= kSmallestFactor;
}

bool is_safe_shift(Value term) {
  const MaybeBounds bounds = bounds_of(term);
  return bounds && bounds->largest() <= kLargestFactor;
}

}  // namespace wootz
