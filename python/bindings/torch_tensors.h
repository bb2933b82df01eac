// PyTorch's tensors, without linking or importing it.
#pragma once

#include "bindings.h"
#include "runtime/buffer.h"

namespace wootz::python {

bool is_torch_tensor(nb::handle object);
/// `torch.get_default_dtype()`, or float32 if torch has not been imported.
DType torch_default_dtype();
/// The tensor itself, unless PyTorch has a negation or conjugation of it pending, which its memory
/// does not show.
nb::object resolve_lazy_bits(nb::handle tensor);
/// A view that is valid for as long as the tensor keeps its storage. Gradients are ignored. For a
/// CUDA tensor it waits for PyTorch's current stream, and keeps the storage alive.
Buffer borrow_torch_tensor(nb::handle tensor);
/// The same, but it keeps the storage alive.
Buffer share_torch_tensor(nb::handle tensor);
/// Waits for the queued work on the Buffer. Only after `is_torch_tensor` has been true.
nb::object torch_tensor_over(Buffer buffer);

}  // namespace wootz::python
