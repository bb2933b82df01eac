// Python's buffer protocol.
#pragma once

#include "bindings.h"
#include "device/buffer.h"

namespace wootz::python {

/// For the Buffer class.
const PyType_Slot* buffer_protocol_slots();
/// A view of a `bytes`, a `memoryview`, an `array.array` or the like, which it keeps alive.
Buffer import_python_buffer(nb::handle object);

}  // namespace wootz::python
