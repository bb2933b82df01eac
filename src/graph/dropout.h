// Which of an attention's weights are dropped. Each query and each key has a random ticket, and a
// weight's lot is a hash of its two. So any pass finds it again, in whatever order it goes.
#pragma once

#include <algorithm>
#include <cstdint>

namespace wootz {

/// `shifted(x, n)` is `x >> n`, and `number(n)` a uint32. The constants are those of Chris
/// Wellons's hash "lowbias32", whose outer shifts are not needed between random bits and a
/// comparison.
template <class Word>
Word is_kept(Word query, Word key, double dropout, const auto& number, const auto& shifted) {
  const Word mixed = (query ^ key) * number(0x7feb'352d);
  const auto dropped = static_cast<int64_t>(std::min<double>(dropout * 0x1p32, UINT32_MAX));
  return number(dropped) <= (mixed ^ shifted(mixed, 15)) * number(0x846c'a68b);
}

/// What the weights that are kept are multiplied by.
inline double dropout_gain(double dropout) { return dropout < 1 ? 1 / (1 - dropout) : 0; }

}  // namespace wootz
