// DLPack's Python protocol.
#pragma once

#include "bindings.h"
#include "device/buffer.h"

namespace wootz::python {

/// `Buffer.__dlpack__`.
nb::object export_capsule(const Buffer& buffer, nb::handle stream, nb::handle max_version,
                          nb::handle dl_device, nb::handle copy);
nb::tuple dlpack_device(const Buffer& buffer);

/// Whether the object is a capsule or has `__dlpack__`.
bool speaks_dlpack(nb::handle object);
/// A view that keeps the producer's memory alive, and that its work on CUDA has finished with. A
/// capsule is consumed.
Buffer import_dlpack(nb::handle object);

}  // namespace wootz::python
