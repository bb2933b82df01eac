// Arguments from Python. Unlike nanobind's own conversions, these raise a `wootz.Error` that names
// the argument.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "bindings.h"
#include "device/buffer.h"
#include "device/device.h"

namespace wootz::python {

[[noreturn]] void reject_type(std::string_view what, std::string_view expected, nb::handle object);

/// An instance of a bound class.
template <class T>
const T& to_instance(nb::handle object, std::string_view what, std::string_view expected) {
  if (!nb::isinstance<T>(object) || !nb::inst_ready(object)) reject_type(what, expected, object);
  return *nb::inst_ptr<T>(object);
}

inline const Buffer& to_buffer(nb::handle object, std::string_view what) {
  return to_instance<Buffer>(object, what, "a Buffer");
}

/// The items of a list, a tuple or another iterable that is not text or a tensor.
std::vector<nb::object> to_items(nb::handle object, std::string_view what);
std::vector<Buffer> to_buffers(nb::handle object, std::string_view what);

int64_t to_integer(nb::handle object, std::string_view what);
/// Integers, or one integer.
Sizes to_sizes(nb::handle object, std::string_view what);
std::string to_text(nb::handle object, std::string_view what);
std::string to_path(nb::handle object);
std::optional<bool> to_optional_flag(nb::handle object, std::string_view what);
/// A DType, its name, or NumPy's or PyTorch's dtype.
DType to_dtype(nb::handle object);
/// A Device or its name. None is the CPU.
Device to_device(nb::handle object);

/// What `str()` gives.
std::string str_of(nb::handle object);
nb::tuple as_tuple(const Sizes& sizes);
/// For text that may quote a file or a path, which need not be UTF-8.
nb::object as_text(std::string_view text);

}  // namespace wootz::python
