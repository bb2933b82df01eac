#pragma once

#include "bindings.h"
#include "drivers/registry.h"

namespace wootz::python {

/// A kind of device that is written in Python: `probe()` gives objects like `wootz.DeviceBackend`.
DeviceProbe python_probe(nb::handle probe);

}  // namespace wootz::python
