#include "tensor/fill_value.h"

#include <cmath>

#include "tensor/elementwise.h"

namespace wootz::ops {

Tensor checked_fill_value(Tensor value, DType dtype) {
  const DType given = value.dtype();
  if (value.is_number() || given == dtype || given == DType::Bool || dtype == DType::Bool ||
      is_complex(given) || is_complex(dtype)) {
    return value;
  }
  const auto reach = [](DType of) {
    if (is_floating(of)) return largest(of);
    return std::ldexp(1.0, size_in_bits(of) - (is_signed_integer(of) ? 1 : 0)) - 1;
  };
  const double most = reach(dtype);
  if (reach(given) <= most && (is_floating(dtype) || !is_floating(given))) return value;
  // A negative integer may wrap around into an unsigned one.
  const double least = is_signed_integer(dtype) ? -most - 1 : is_floating(given) ? 0 : -most;
  const Tensor x = value.to(DType::Float64);
  check_everywhere(
      is_floating(dtype) ? ~((abs(x) > most) & (abs(x) < kInfinity)) : (x >= least) & (x <= most),
      format("the value cannot be converted to {} without overflow", dtype));
  return value;
}

}  // namespace wootz::ops
