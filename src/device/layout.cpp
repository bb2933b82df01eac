#include "device/layout.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace wootz {
namespace {

/// Leaves room to add offsets and extents without overflow.
constexpr int64_t kMostBits = int64_t{1} << 61;

bool is_empty(SizeSpan shape) { return std::ranges::find(shape, 0) != shape.end(); }

}  // namespace

std::string shape_to_string(SizeSpan shape) { return format("[{}]", join(shape)); }

Sizes row_major_strides(SizeSpan shape) {
  Sizes strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d) {
    // A shape that overflows here is refused by whatever takes the strides.
    __builtin_mul_overflow(strides[d - 1], std::max<int64_t>(shape[d - 1], 1), &strides[d - 2]);
  }
  return strides;
}

int64_t checked_size_in_bytes(DType dtype, SizeSpan shape) {
  if (shape.size() > kMaxRank) {
    fail(ErrorKind::Value, "a shape has {} axes, and the most is {}", shape.size(), kMaxRank);
  }
  int64_t bits = size_in_bits(dtype);
  for (const int64_t size : shape) {
    if (size < 0) fail(ErrorKind::Value, "shape {} has a negative size", shape_to_string(shape));
    if (__builtin_mul_overflow(bits, std::max<int64_t>(size, 1), &bits) || bits > kMostBits) {
      fail(ErrorKind::Value, "shape {} of {} is too large: its size in bytes overflows",
           shape_to_string(shape), dtype);
    }
  }
  return is_empty(shape) ? 0 : (bits + 7) / 8;
}

Extent extent_in_bits(DType dtype, SizeSpan shape, SizeSpan strides) {
  if (shape.size() != strides.size()) {
    fail(ErrorKind::Value, "shape {} and strides {} differ in length", shape_to_string(shape),
         shape_to_string(strides));
  }
  if (checked_size_in_bytes(dtype, shape) == 0) return {};
  const int64_t bits = size_in_bits(dtype);
  Extent extent{0, bits};
  for (size_t d = 0; d < shape.size(); ++d) {
    int64_t reach = 0;
    const bool overflows = __builtin_mul_overflow((shape[d] - 1) * bits, strides[d], &reach);
    if (overflows || reach > kMostBits - extent.size() || reach < extent.size() - kMostBits) {
      fail(ErrorKind::Value, "strides {} of shape {} overflow", shape_to_string(strides),
           shape_to_string(shape));
    }
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

Extent extent_in_bytes(int64_t bit_offset, DType dtype, SizeSpan shape, SizeSpan strides) {
  const Extent bits = extent_in_bits(dtype, shape, strides);
  if (bits.size() == 0) return {};
  return {(bit_offset + bits.begin) >> 3, (bit_offset + bits.end + 7) >> 3};
}

bool same_layout(SizeSpan shape, SizeSpan strides, SizeSpan other_strides) {
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1 && strides[d] != other_strides[d]) return is_empty(shape);
  }
  return true;
}

bool repeats_elements(SizeSpan shape, SizeSpan strides) {
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1 && strides[d] == 0) return !is_empty(shape);
  }
  return false;
}

Buffer low_nibbles(const Buffer& bytes) {
  Sizes strides = bytes.strides();
  for (size_t d = 0; d < strides.size(); ++d) {
    if (bytes.shape()[d] > 1 && bytes.num_elements() > 0) strides[d] *= 2;
  }
  return {bytes.storage(), bytes.bit_offset(), DType::Float4E2M1FN, bytes.shape(),
          std::move(strides)};
}

}  // namespace wootz
