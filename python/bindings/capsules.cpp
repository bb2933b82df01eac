#include "capsules.h"

#include <type_traits>
#include <utility>

#include "conversions.h"
#include "formats/dlpack.h"
#include "owners.h"
#include "runtime/storage.h"
#include "runtime/stream.h"

namespace wootz::python {
namespace {

template <class Managed>
constexpr bool kIsVersioned = std::is_same_v<Managed, dlpack::VersionedTensor>;
template <class Managed>
constexpr const char* kFreshName = kIsVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* kUsedName =
    kIsVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

/// Null if the capsule is of another kind or has been consumed.
template <class Managed>
Managed* fresh_tensor(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kFreshName<Managed>) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, kFreshName<Managed>));
}

template <class Managed>
nb::object make_capsule(Managed* managed) {
  PyObject* capsule = PyCapsule_New(managed, kFreshName<Managed>, [](PyObject* self) {
    const nb::error_scope keep_pending_exception;
    if (auto* unconsumed = fresh_tensor<Managed>(self)) unconsumed->deleter(unconsumed);
  });
  if (capsule != nullptr) return nb::steal(capsule);
  managed->deleter(managed);
  throw nb::python_error();
}

template <class Managed>
Buffer consume(nb::handle capsule, Managed* managed) {
  PyCapsule_SetName(capsule.ptr(), kUsedName<Managed>);
  std::shared_ptr<void> owner = owner_with_gil(managed, [](Managed* dropped) {
    if (dropped->deleter != nullptr) dropped->deleter(dropped);
  });
  uint64_t flags = 0;
  if constexpr (kIsVersioned<Managed>) {
    if (const uint32_t major = managed->version.major; major != dlpack::Version().major) {
      owner.reset();
      raise_buffer_error(
          format("the tensor has DLPack version {}, and only version 1 is known", major));
    }
    flags = managed->flags;
  }
  if (std::optional<Buffer> own = dlpack::exported_buffer(*managed)) return *std::move(own);
  return dlpack::import_tensor(managed->tensor, flags, std::move(owner));
}

nb::object request_capsule(nb::handle producer) {
  // Kept for good, since building them would be a tenth of the cost of an exchange.
  static const nb::handle method = PyUnicode_InternFromString("__dlpack__");
  static const nb::handle keywords = nb::make_tuple("max_version").release();
  static const nb::handle version =
      nb::make_tuple(dlpack::Version().major, dlpack::Version().minor).release();
  PyObject* const arguments[] = {producer.ptr(), version.ptr()};
  PyObject* capsule = PyObject_VectorcallMethod(method.ptr(), arguments, 1, keywords.ptr());
  if (capsule == nullptr && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
    PyErr_Clear();  // It predates versions.
    capsule = PyObject_VectorcallMethod(method.ptr(), arguments, 1, nullptr);
  }
  if (capsule != nullptr) return nb::steal(capsule);
  if (PyErr_ExceptionMatches(PyExc_BufferError) == 0) throw nb::python_error();
  const nb::python_error refusal;
  raise_buffer_error(
      format("the {} cannot be exported: {}", name_of_type(producer), str_of(refusal.value())));
}

dlpack::DeviceId to_device_id(nb::handle object) {
  const Sizes pair = to_sizes(object, "dl_device");
  if (pair.size() != 2) reject_type("dl_device", "a (type, index) pair", object);
  return {static_cast<dlpack::DeviceType>(pair[0]), static_cast<int32_t>(pair[1])};
}

/// Sees to it that the consumer finds the queued work on the Buffer done.
void hand_over(const Buffer& buffer, nb::handle stream) {
  if (nb::isinstance<Stream>(stream)) {
    const Stream& consumer = to_instance<Stream>(stream, "stream", "a Stream");
    without_gil([&] { consumer.submit({.uses = {{buffer.storage(), Access::Write}}}); });
  } else if (stream.is_none()) {
    if (buffer.storage()->is_claimed()) without_gil([&] { buffer.synchronize(); });
  } else if (to_integer(stream, "stream") != -1) {
    fail(ErrorKind::Value, "stream must be None, -1 or a wootz.Stream for a Buffer on {}",
         buffer.device());
  }
}

}  // namespace

nb::object export_capsule(const Buffer& buffer, nb::handle stream, nb::handle max_version,
                          nb::handle dl_device, nb::handle copy) {
  const Sizes version = max_version.is_none() ? Sizes() : to_sizes(max_version, "max_version");
  const bool is_versioned = !version.empty() && version[0] >= 1;
  const std::optional<bool> wants_copy = to_optional_flag(copy, "copy");
  const dlpack::DeviceId own = dlpack::device_of(buffer);
  const dlpack::DeviceId wanted = dl_device.is_none() ? own : to_device_id(dl_device);
  if (wanted != own && wanted != dlpack::DeviceId()) {
    raise_buffer_error(format("a Buffer on {} cannot be exported to DLPack device {}",
                              buffer.device(), nb::repr(dl_device).c_str()));
  }
  const bool copies = wants_copy == true || wanted != own || !dlpack::is_exportable(buffer);
  if (copies && wants_copy == false) {
    raise_buffer_error(
        wanted != own ? format("a Buffer on {} reaches the CPU only as a copy", buffer.device())
                      : "a view with negative strides, or that starts in the middle "
                        "of a byte, is exported only as a copy");
  }
  if (!copies && buffer.read_only() && !is_versioned) {
    raise_buffer_error(
        "a read-only Buffer needs DLPack 1.0 or later, which can say so, or copy=True");
  }
  Buffer exported = !copies ? buffer : without_gil([&] {
    return wanted == own ? buffer.copy() : buffer.to(Device::cpu());
  });
  hand_over(exported, stream);
  return is_versioned ? make_capsule(dlpack::export_versioned(std::move(exported), copies))
                      : make_capsule(dlpack::export_legacy(std::move(exported)));
}

nb::tuple dlpack_device(const Buffer& buffer) {
  const dlpack::DeviceId device = dlpack::device_of(buffer);
  return nb::make_tuple(static_cast<int>(device.type), device.index);
}

bool speaks_dlpack(nb::handle object) {
  static const nb::handle method = PyUnicode_InternFromString("__dlpack__");
  return PyCapsule_CheckExact(object.ptr()) || PyObject_HasAttr(object.ptr(), method.ptr()) != 0;
}

Buffer import_dlpack(nb::handle object) {
  const nb::object capsule =
      PyCapsule_CheckExact(object.ptr()) ? nb::borrow(object) : request_capsule(object);
  if (auto* managed = fresh_tensor<dlpack::VersionedTensor>(capsule.ptr()))
    return consume(capsule, managed);
  if (auto* managed = fresh_tensor<dlpack::LegacyTensor>(capsule.ptr()))
    return consume(capsule, managed);
  fail(ErrorKind::Value, "{} is not a DLPack capsule, or has been consumed already",
       nb::repr(capsule).c_str());
}

}  // namespace wootz::python
