#include "torch_tensors.h"

#include <utility>

#include "base/error.h"
#include "capsules.h"
#include "conversions.h"
#include "formats/dlpack.h"
#include "owners.h"
#include "runtime/storage.h"

namespace wootz::python {
namespace {

/// DLPack's table of C functions, which is several times quicker than its Python protocol.
/// Each returns 0, or sets a Python exception.
struct ExchangeTable {
  dlpack::Version version;
  const void* previous_version;
  const void* allocate;
  int (*export_managed)(PyObject* object, dlpack::VersionedTensor** tensor);
  int (*import_managed)(dlpack::VersionedTensor* tensor, PyObject** object);
  int (*borrow)(PyObject* object, dlpack::Tensor* tensor);
  int (*current_stream)(dlpack::DeviceType type, int32_t index, void** stream);
};

struct Torch {
  nb::handle module;
  PyTypeObject* tensor_type = nullptr;
  const ExchangeTable* table = nullptr;  // null in older releases
};

/// Guarded by the GIL, and filled once the application has imported torch.
Torch torch;

bool find_torch() {
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module.is_valid()) return false;
  nb::object type = nb::getattr(module, "Tensor", nb::none());
  if (!type.is_type()) return false;
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) != 0) {
    const auto* table = static_cast<ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    if (table->version.major == dlpack::Version().major && table->borrow != nullptr)
      torch.table = table;
  }
  torch.module = module.inc_ref();
  torch.tensor_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
  return true;
}

bool ask(nb::handle tensor, nb::handle method) {
  const nb::object answer = nb::steal(PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr()));
  if (!answer.is_valid()) throw nb::python_error();
  return answer.ptr() == Py_True;
}

/// The stream that PyTorch now queues its work on, for a Buffer in CUDA memory.
std::optional<cuda::ForeignStream> current_stream(const Buffer& buffer) {
  const dlpack::DeviceId device = dlpack::device_of(buffer);
  if (device.type != dlpack::DeviceType::Cuda) return std::nullopt;
  void* stream = nullptr;
  if (torch.table->current_stream(device.type, device.index, &stream) != 0)
    throw nb::python_error();
  return reinterpret_cast<cuda::ForeignStream>(stream);
}

[[noreturn]] void reject_tensor(nb::handle tensor) {
  PyErr_Clear();
  fail(ErrorKind::Type, "a {} of {} with layout {} on {} is not supported", name_of_type(tensor),
       str_of(tensor.attr("dtype")), str_of(tensor.attr("layout")), str_of(tensor.attr("device")));
}

/// Does not wait for PyTorch's stream, unless there is no table.
Buffer export_from_torch(nb::handle tensor) {
  try {
    if (torch.table == nullptr) return import_dlpack(tensor.attr("detach")());
    dlpack::VersionedTensor* managed = nullptr;
    if (torch.table->export_managed(tensor.ptr(), &managed) == 0) {
      return dlpack::import_tensor(managed->tensor, 0, owner_with_gil(managed, managed->deleter));
    }
  } catch (const std::exception&) {
    // The rest are reported in PyTorch's terms.
    if (tensor.attr("is_cuda").is(Py_True)) throw;
  }
  reject_tensor(tensor);
}

}  // namespace

bool is_torch_tensor(nb::handle object) {
  if (torch.tensor_type == nullptr && !find_torch()) return false;
  return PyObject_TypeCheck(object.ptr(), torch.tensor_type) != 0;
}

DType torch_default_dtype() {
  if (torch.tensor_type == nullptr && !find_torch()) return DType::Float32;
  return to_dtype(torch.module.attr("get_default_dtype")());
}

nb::object resolve_lazy_bits(nb::handle tensor) {
  static const nb::handle is_neg = PyUnicode_InternFromString("is_neg");
  static const nb::handle is_conj = PyUnicode_InternFromString("is_conj");
  if (!ask(tensor, is_neg) && !ask(tensor, is_conj)) return nb::borrow(tensor);
  return tensor.attr("resolve_conj")().attr("resolve_neg")();
}

Buffer borrow_torch_tensor(nb::handle tensor) {
  dlpack::Tensor view;
  if (torch.table == nullptr) return share_torch_tensor(tensor);
  if (torch.table->borrow(tensor.ptr(), &view) != 0) reject_tensor(tensor);
  // Queued work may outlast the call.
  if (view.device.type == dlpack::DeviceType::Cuda) return share_torch_tensor(tensor);
  try {
    return dlpack::import_tensor(view, 0, nullptr);
  } catch (const Error&) {
    reject_tensor(tensor);
  }
}

Buffer share_torch_tensor(nb::handle tensor) {
  Buffer buffer = export_from_torch(tensor);
  if (torch.table == nullptr) return buffer;
  if (const std::optional<cuda::ForeignStream> stream = current_stream(buffer)) {
    without_gil([&] { cuda::wait_for(buffer.device(), *stream); });
  }
  return buffer;
}

nb::object torch_tensor_over(Buffer buffer) {
  if (torch.table == nullptr || !dlpack::is_exportable(buffer)) {
    return torch.module.attr("from_dlpack")(std::move(buffer));
  }
  if (buffer.storage()->is_claimed()) without_gil([&] { buffer.synchronize(); });
  // PyTorch never destroys its streams, so this one is still there when the tensor is dropped.
  const std::optional<cuda::ForeignStream> stream = current_stream(buffer);
  PyObject* tensor = nullptr;
  if (torch.table->import_managed(dlpack::export_versioned(std::move(buffer), false, stream),
                                  &tensor) != 0) {
    throw nb::python_error();
  }
  return nb::steal(tensor);
}

}  // namespace wootz::python
