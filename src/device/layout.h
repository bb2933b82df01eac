// Facts about a shape and its strides.
#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "device/buffer.h"

namespace wootz {

using SizeSpan = std::span<const int64_t>;

/// A half-open interval.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// The bits from the lowest element to the end of the highest, counted from the first element.
/// Throws if the shape or the strides are not valid.
Extent extent_in_bits(DType dtype, SizeSpan shape, SizeSpan strides);
/// The whole bytes that cover a view that starts at `bit_offset`.
Extent extent_in_bytes(int64_t bit_offset, DType dtype, SizeSpan shape, SizeSpan strides);

/// Whether two sets of strides place every element of `shape` alike.
bool same_layout(SizeSpan shape, SizeSpan strides, SizeSpan other_strides);
/// Whether an axis has stride 0, so that several elements are one place in memory.
bool repeats_elements(SizeSpan shape, SizeSpan strides);

/// The low half of each byte as float4_e2m1fn, which is how other libraries pad that type.
Buffer low_nibbles(const Buffer& bytes);

}  // namespace wootz
