// Indexing of Buffers, and their elements as Python's numbers.
#pragma once

#include "bindings.h"
#include "device/buffer.h"

namespace wootz::python {

/// The view that integers, slices, None and `...` select, as in NumPy.
Buffer index_buffer(const Buffer& buffer, nb::handle key);
/// Converts a number, a tensor or nested lists, and broadcasts it over `destination`.
void assign(const Buffer& destination, nb::handle value);
nb::object item_of(const Buffer& buffer);

/// Has the first and the last `edge` positions of each axis that is longer than twice that.
Buffer edges_of(const Buffer& buffer, int64_t edge);

}  // namespace wootz::python
