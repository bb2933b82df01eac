#include "capsules.h"

#include <type_traits>
#include <utility>

#include "conversions.h"
#include "device/storage.h"
#include "device/stream.h"
#include "drivers/dlpack.h"
#include "owners.h"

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

/// A producer of CUDA memory is to be asked `for_default_stream`, and no other may be.
nb::object request_capsule(nb::handle producer, bool for_default_stream) {
  // Kept for good, since building them would be a tenth of the cost of an exchange.
  static const nb::handle method = PyUnicode_InternFromString("__dlpack__");
  static const nb::handle keywords = nb::make_tuple("max_version").release();
  static const nb::handle version =
      nb::make_tuple(dlpack::Version().major, dlpack::Version().minor).release();
  static const nb::handle stream_keywords = nb::make_tuple("stream", "max_version").release();
  static const nb::handle stream_keyword = nb::make_tuple("stream").release();
  static const nb::handle stream = nb::int_(cuda::kDefaultStream).release();
  PyObject* const arguments[] = {producer.ptr(), (for_default_stream ? stream : version).ptr(),
                                 version.ptr()};
  PyObject* capsule = PyObject_VectorcallMethod(
      method.ptr(), arguments, 1, (for_default_stream ? stream_keywords : keywords).ptr());
  if (capsule == nullptr && PyErr_ExceptionMatches(PyExc_TypeError) != 0) {
    PyErr_Clear();  // It predates versions.
    capsule = PyObject_VectorcallMethod(method.ptr(), arguments, 1,
                                        for_default_stream ? stream_keyword.ptr() : nullptr);
  }
  if (capsule != nullptr) return nb::steal(capsule);
  if (PyErr_ExceptionMatches(PyExc_BufferError) == 0) throw nb::python_error();
  const nb::python_error refusal;
  raise_buffer_error(
      format("the {} cannot be exported: {}", name_of_type(producer), str_of(refusal.value())));
}

bool holds_cuda_memory(nb::handle capsule) {
  const auto* versioned = fresh_tensor<dlpack::VersionedTensor>(capsule.ptr());
  if (versioned != nullptr && versioned->version.major == dlpack::Version().major) {
    return versioned->tensor.device.type == dlpack::DeviceType::Cuda;
  }
  const auto* legacy = fresh_tensor<dlpack::LegacyTensor>(capsule.ptr());
  return legacy != nullptr && legacy->tensor.device.type == dlpack::DeviceType::Cuda;
}

Buffer consume_capsule(nb::handle capsule) {
  if (auto* managed = fresh_tensor<dlpack::VersionedTensor>(capsule.ptr()))
    return consume(capsule, managed);
  if (auto* managed = fresh_tensor<dlpack::LegacyTensor>(capsule.ptr()))
    return consume(capsule, managed);
  fail(ErrorKind::Value, "{} is not a DLPack capsule, or has been consumed already",
       nb::repr(capsule).c_str());
}

dlpack::DeviceId to_device_id(nb::handle object) {
  const Sizes pair = to_sizes(object, "dl_device");
  if (pair.size() != 2) reject_type("dl_device", "a (type, index) pair", object);
  return {static_cast<dlpack::DeviceType>(pair[0]), static_cast<int32_t>(pair[1])};
}

/// Sees to it that the consumer finds the queued work on the Buffer done. Gives the consumer's CUDA
/// stream if that is sure to outlive the export.
std::optional<cuda::ForeignStream> hand_over(const Buffer& buffer, nb::handle stream) {
  if (nb::isinstance<Stream>(stream)) {
    const Stream& consumer = to_instance<Stream>(stream, "stream", "a Stream");
    without_gil([&] { consumer.submit({.uses = {{buffer.storage(), Access::Write}}}); });
    return std::nullopt;
  }
  const int64_t number =
      stream.is_none() ? int64_t{cuda::kDefaultStream} : to_integer(stream, "stream");
  if (number == -1) return std::nullopt;
  const bool on_cuda = dlpack::device_of(buffer).type == dlpack::DeviceType::Cuda;
  if (!stream.is_none() && !(on_cuda && number > 0)) {
    fail(ErrorKind::Value, "stream must be None, -1{} or a wootz.Stream for a Buffer on {}",
         on_cuda ? ", a CUDA stream's number" : "", buffer.device());
  }
  if (buffer.storage()->is_claimed()) without_gil([&] { buffer.synchronize(); });
  return number == cuda::kDefaultStream ? std::optional(cuda::kDefaultStream) : std::nullopt;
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
  const std::optional<cuda::ForeignStream> consumer = hand_over(exported, stream);
  return is_versioned
             ? make_capsule(dlpack::export_versioned(std::move(exported), copies, consumer))
             : make_capsule(dlpack::export_legacy(std::move(exported), consumer));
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
  const bool is_capsule = PyCapsule_CheckExact(object.ptr());
  // Asking again, where it turns out to be needed, spares the CPU a call of `__dlpack_device__`.
  nb::object capsule = is_capsule ? nb::borrow(object) : request_capsule(object, false);
  if (!holds_cuda_memory(capsule)) return consume_capsule(capsule);
  if (!is_capsule) capsule = request_capsule(object, true);
  Buffer buffer = consume_capsule(capsule);
  without_gil([&] { cuda::wait_for(buffer.device(), cuda::kDefaultStream); });
  return buffer;
}

}  // namespace wootz::python
