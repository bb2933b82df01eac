#include "execute/layout_checker.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

#include "base/error.h"
#include "execute/tensor_checker.h"

namespace wootz {
namespace {

/// Whether the axes follow one another in memory in `order`, the innermost first.
bool lies_in(std::span<const size_t> order, SizeSpan shape, SizeSpan strides, bool allows_gaps) {
  __int128 end = 1;
  int64_t inner_stride = 0;
  for (const size_t d : order) {
    if (shape[d] == 1) continue;
    if (allows_gaps ? strides[d] <= inner_stride : strides[d] != end) return false;
    inner_stride = strides[d];
    end = static_cast<__int128>(strides[d]) * shape[d];
  }
  return true;
}

}  // namespace

void check_layout(const LayoutRule& rule, std::string_view name, const TensorView& input) {
  const SizeSpan shape = input.shape;
  if (shape.size() != rule.shape.size() || std::ranges::count(shape, 0) > 0) return;
  const StackSizes strides = StackSizes::strides_of(input);
  if (std::ranges::equal(shape, rule.shape) && same_layout(shape, strides, rule.strides)) return;
  const auto long_axes = std::ranges::count_if(shape, [](int64_t size) { return size > 1; });
  if (rule.allows_gaps && long_axes < 2) return;

  std::array<size_t, kMaxRank> axes;
  const auto order = std::span(axes).first(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t d) { return rule.strides[d]; });
  if (lies_in(order, rule.shape, rule.strides, rule.allows_gaps) &&
      lies_in(order, shape, strides, rule.allows_gaps)) {
    return;
  }
  const bool was_contiguous = same_layout(rule.shape, rule.strides, row_major_strides(rule.shape));
  fail(ErrorKind::Value,
       "input '{}' has shape {} and strides {}, but must be laid out as it was at export, with "
       "shape "
       "{} and strides {}, because {}. Pass {}, or export with an example that is laid out like it",
       name, shape_to_string(shape), shape_to_string(strides), shape_to_string(rule.shape),
       shape_to_string(rule.strides), rule.reason,
       was_contiguous ? "a contiguous copy" : "a copy in that layout");
}

}  // namespace wootz
