#include "tensors.h"

#include <utility>

#include "buffer_protocol.h"
#include "capsules.h"
#include "conversions.h"
#include "numpy_arrays.h"
#include "owners.h"
#include "torch_tensors.h"

namespace wootz::python {
namespace {

BorrowedTensor borrowed(Buffer buffer, nb::object owner, TensorKind kind, nb::handle original) {
  const bool writable = owner.is(original) && !buffer.read_only();
  return {std::move(buffer), std::move(owner), kind, writable};
}

}  // namespace

std::optional<BorrowedTensor> borrow_tensor(nb::handle object) {
  if (const std::optional<nb::object> array = as_usable_array(object)) {
    return borrowed(view_of_array(*array, nullptr), *array, TensorKind::NumPy, object);
  }
  if (is_torch_tensor(object)) {
    const nb::object tensor = resolve_lazy_bits(object);
    return borrowed(borrow_torch_tensor(tensor), tensor, TensorKind::Torch, object);
  }
  if (nb::isinstance<Buffer>(object)) {
    return borrowed(to_buffer(object, "a tensor"), nb::borrow(object), TensorKind::Buffer, object);
  }
  if (!speaks_dlpack(object)) return std::nullopt;
  return borrowed(import_dlpack(object), nb::borrow(object), TensorKind::Buffer, object);
}

std::optional<SharedTensor> share_tensor(nb::handle object) {
  if (nb::isinstance<Buffer>(object)) return SharedTensor{to_buffer(object, "a tensor")};
  if (is_torch_tensor(object)) {
    const nb::object tensor = resolve_lazy_bits(object);
    return SharedTensor{share_torch_tensor(tensor), !tensor.is(object)};
  }
  if (const std::optional<nb::object> array = as_usable_array(object)) {
    return SharedTensor{view_of_array(*array, owner_of(*array)), !array->is(object)};
  }
  if (speaks_dlpack(object)) return SharedTensor{import_dlpack(object)};
  if (PyObject_CheckBuffer(object.ptr()) != 0) return SharedTensor{import_python_buffer(object)};
  return std::nullopt;
}

SharedTensor to_tensor(nb::handle object, std::string_view what) {
  std::optional<SharedTensor> tensor = share_tensor(object);
  if (!tensor) reject_type(what, "a Buffer, an array, or an object with __dlpack__", object);
  return *std::move(tensor);
}

nb::object tensor_to_python(Buffer buffer, TensorKind kind) {
  if (kind == TensorKind::Torch) return torch_tensor_over(std::move(buffer));
  if (kind == TensorKind::NumPy && numpy_has(buffer.dtype())) return array_over(std::move(buffer));
  return nb::cast(std::move(buffer));
}

}  // namespace wootz::python
