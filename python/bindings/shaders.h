#pragma once

#include "bindings.h"
#include "device/shader.h"

namespace wootz::python {

// The methods of Device.
ShaderLibrary compile_shader(const Device& device, nb::handle source, nb::handle include_dirs);
ShaderLibrary load_library(const Device& device, nb::handle source);

}  // namespace wootz::python
