// NumPy's arrays, with the dtypes of ml_dtypes. This is the only code that uses NumPy's C API.
#pragma once

#include <optional>

#include "bindings.h"
#include "device/buffer.h"

namespace wootz::python {

void import_numpy();

/// The object as an array that `view_of_array` can take, if it is an array or a NumPy scalar. It is
/// the object itself unless that is a scalar, unaligned or byte-swapped.
std::optional<nb::object> as_usable_array(nb::handle object);
Buffer view_of_array(nb::handle array, std::shared_ptr<void> owner);

/// Whether NumPy has the dtype without ml_dtypes.
bool numpy_has(DType dtype);
nb::object numpy_dtype(DType dtype);
/// An array over the Buffer, which is writable and in host memory. 4-bit elements are copied,
/// because ml_dtypes gives each a byte.
nb::object array_over(Buffer buffer);

}  // namespace wootz::python
