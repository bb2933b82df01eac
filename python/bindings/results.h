// From the flat outputs of a model to what its Python call returns.
#pragma once

#include <span>

#include "bindings.h"
#include "program/signature.h"
#include "tensors.h"

namespace wootz::python {

/// Takes the Buffers out of `outputs`. A slot that the tree has twice gives one object twice.
nb::object build_result(const Tree& tree, std::span<Buffer> outputs, TensorKind kind);

}  // namespace wootz::python
