#include "cli/input_conversion.h"

#include <cmath>

#include "base/error.h"
#include "cli/tensors.h"

namespace wootz::cli {
namespace {

bool is_same_kind(DType a, DType b) {
  return is_floating(a) == is_floating(b) && is_complex(a) == is_complex(b);
}

/// A vector in row-major order, with two elements for a complex number.
Buffer real_parts(const Buffer& tensor) {
  Buffer flat = tensor.view(tensor.dtype(), {tensor.num_elements()});
  if (!is_complex(flat.dtype())) return flat;
  return flat.view(flat.dtype() == DType::Complex64 ? DType::Float32 : DType::Float64);
}

}  // namespace

Buffer converted_for(const TensorSpec& input, const Buffer& tensor) {
  // A float of 8 bits or fewer means nothing without its scale.
  const auto is_scaled = [](DType dtype) { return is_floating(dtype) && size_in_bits(dtype) <= 8; };
  if (tensor.dtype() == input.dtype || !is_same_kind(tensor.dtype(), input.dtype) ||
      is_scaled(tensor.dtype()) || is_scaled(input.dtype)) {
    return tensor;
  }
  Buffer converted = tensor.astype(input.dtype);
  const Buffer given = real_parts(tensor.is_contiguous() ? tensor : tensor.copy());
  // float64 rounds large integers, but by far less than a wrap-around moves them.
  const Buffer before = given.astype(DType::Float64);
  const Buffer after = real_parts(converted).astype(DType::Float64);
  for (int64_t i = 0; i < given.num_elements(); ++i) {
    const double was = reinterpret_cast<const double*>(before.data())[i];
    const double is = reinterpret_cast<const double*>(after.data())[i];
    if (is_floating(given.dtype()) ? std::isfinite(was) == std::isfinite(is) : was == is) continue;
    fail(ErrorKind::Value, "the input '{}' takes {}, which cannot hold {}, its {} at flat index {}",
         input.name, input.dtype, describe_element(given, i), tensor.dtype(),
         is_complex(tensor.dtype()) ? i / 2 : i);
  }
  return converted;
}

}  // namespace wootz::cli
