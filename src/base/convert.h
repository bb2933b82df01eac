// Conversions between dtypes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace wootz {

/// Converts `count` consecutive elements, which need no alignment. 4-bit ones are packed, the first
/// in the low half of a byte.
///
/// - To a float: one rounding, to nearest, ties to even (float8_e8m0fnu: ties up). Too large a
/// value
///   becomes infinity, or NaN in a type without one, or the largest value in a type with neither.
/// - To an integer: truncation, then wrap-around. NaN and what exceeds 64 bits count as -2^63.
/// - To bool: whether the value is not zero. From complex to anything else: the real part.
void convert_elements(std::byte* destination, DType destination_dtype, const std::byte* source,
                      DType source_dtype, int64_t count);

}  // namespace wootz
