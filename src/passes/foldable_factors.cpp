#include "passes/foldable_factors.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

namespace wootz {
namespace {

/// Only a weight beyond 2^96 overflows under this.
constexpr double kLargestFactor = 0x1p32;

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

std::optional<bool> is_moderate(Value factor) {
  const auto fits = [](double x) { return std::abs(x) <= kLargestFactor; };  // false for NaN
  if (const auto* full = factor->as<prim::Full>()) return fits(full->value.as_double());
  const auto* weight = source_of(factor)->as<prim::Weight>();
  if (weight == nullptr) return std::nullopt;
  const Buffer wide = part_read_by(factor, weight->data).astype(DType::Float64);
  const auto* elements = reinterpret_cast<const double*>(wide.data());
  return std::ranges::all_of(std::span(elements, static_cast<size_t>(wide.num_elements())), fits);
}

}  // namespace

bool is_plainly_moderate(Value factor) { return is_moderate(factor).value_or(false); }

bool is_plainly_huge(Value factor) { return !is_moderate(factor).value_or(true); }

}  // namespace wootz
