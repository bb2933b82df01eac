#include "execute/overlap.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <span>

#include "execute/tensor_checker.h"

namespace wootz {
namespace {

/// Sums of terms `step * k`, each with a whole `k` of its own from 0 to `most`.
class Sums {
 public:
  void add(int64_t step, int64_t most) {
    if (step == 0 || most == 0) return;
    if (step < 0) lowest_ += step * most;
    const auto terms = std::span(terms_).first(count_);
    const auto same = std::ranges::find(terms, std::abs(step), &Multiples::step);
    if (same != terms.end()) {
      same->most += most;
    } else {
      terms_[count_++] = {.step = std::abs(step), .most = most};
    }
  }

  /// Whether one of the sums lies from `low` to `high`.
  bool reach(int64_t low, int64_t high) {
    const auto terms = std::span(terms_).first(count_);
    std::ranges::sort(terms, {}, &Multiples::step);
    int64_t total = 0;
    int64_t divisor = 0;
    for (Multiples& term : terms) {
      term.smaller_total = total;
      term.divisor = divisor = std::gcd(divisor, term.step);
      total += term.step * term.most;
    }
    return search(terms, low - lowest_, high - lowest_);
  }

 private:
  struct Multiples {
    int64_t step;
    int64_t most;
    int64_t smaller_total;  // the most that the terms with smaller steps add up to
    int64_t divisor;        // of this step and those
  };

  /// Tries the largest step first. Where the steps nest, as those of slices do, that leaves at most
  /// two multiples of each to try.
  bool search(std::span<const Multiples> terms, int64_t low, int64_t high) {
    if (high < 0) return false;
    if (terms.empty()) return low <= 0;
    const Multiples& term = terms.back();
    if (high / term.divisor * term.divisor < low) return false;
    const int64_t first =
        (std::max<int64_t>(low - term.smaller_total, 0) + term.step - 1) / term.step;
    for (int64_t k = first; k <= std::min(term.most, high / term.step); ++k) {
      const int64_t taken = k * term.step;
      if (--tries_left_ < 0 || search(terms.first(terms.size() - 1), low - taken, high - taken))
        return true;
    }
    return false;
  }

  std::array<Multiples, size_t{2} * kMaxRank> terms_;
  size_t count_ = 0;
  int64_t lowest_ = 0;
  int tries_left_ = 1 << 20;
};

bool is_empty(const TensorView& tensor) { return std::ranges::count(tensor.shape, 0) > 0; }

}  // namespace

bool share_bytes(const TensorView& a, const TensorView& b, int64_t distance) {
  if (is_empty(a) || is_empty(b)) return false;
  if (size_in_bits(a.dtype) < 8 || size_in_bits(b.dtype) < 8) return true;
  Sums differences;  // of an element's offset in `a` and another's in `b`
  const auto add = [&](const TensorView& tensor, int64_t sign) {
    const StackSizes strides = StackSizes::strides_of(tensor);
    for (size_t d = 0; d < tensor.shape.size(); ++d) {
      if (tensor.shape[d] == 1) continue;
      differences.add(sign * SizeSpan(strides)[d] * size_in_bytes(tensor.dtype),
                      tensor.shape[d] - 1);
    }
  };
  add(a, 1);
  add(b, -1);
  return differences.reach(distance - size_in_bytes(a.dtype) + 1,
                           distance + size_in_bytes(b.dtype) - 1);
}

bool overlaps_itself(const TensorView& tensor) {
  if (tensor.strides == nullptr || is_empty(tensor)) return false;
  const SizeSpan strides(tensor.strides, tensor.shape.size());
  if (same_layout(tensor.shape, strides, StackSizes::strides_of({.shape = tensor.shape})))
    return false;
  // Two elements first differ along some axis, where one of them is at least a step ahead.
  for (size_t first = 0; first < tensor.shape.size(); ++first) {
    if (tensor.shape[first] == 1) continue;
    Sums differences;
    differences.add(strides[first], tensor.shape[first] - 2);
    for (size_t d = first + 1; d < tensor.shape.size(); ++d) {
      if (tensor.shape[d] == 1) continue;
      differences.add(strides[d], tensor.shape[d] - 1);
      differences.add(-strides[d], tensor.shape[d] - 1);
    }
    if (differences.reach(-strides[first], -strides[first])) return true;
  }
  return false;
}

}  // namespace wootz
