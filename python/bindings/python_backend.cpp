#include "python_backend.h"

#include <algorithm>
#include <utility>

#include "buffer_protocol.h"
#include "conversions.h"
#include "device/host_backend.h"
#include "owners.h"

namespace wootz::python {
namespace {

/// Calls into Python from any thread. Its exceptions become Errors, which need no GIL to pass on.
template <class Function>
auto call_python(const char* what, const Function& function) {
  const nb::gil_scoped_acquire gil;
  try {
    return function();
  } catch (const nb::python_error& error) {
    fail(error.matches(PyExc_MemoryError) ? ErrorKind::Memory : ErrorKind::Runtime,
         "the device's {} raised {}", what, nb::repr(error.value()).c_str());
  }
}

nb::handle object_of(void* pointer) { return static_cast<PyObject*>(pointer); }

/// Python is given copies, since it might keep a view for longer than the memory lasts.
class PythonQueue final : public Queue {
 public:
  explicit PythonQueue(nb::handle device) : device_(device) {}

  void write(const DeviceMemory& memory, int64_t offset,
             std::span<const std::byte> bytes) override {
    call_python("write", [&] {
      device_.attr("write")(object_of(memory.handle), offset,
                            nb::bytes(bytes.data(), bytes.size()));
    });
  }

  void read(const DeviceMemory& memory, int64_t offset, std::span<std::byte> bytes) override {
    call_python("read", [&] {
      const Buffer result = import_python_buffer(
          device_.attr("read")(object_of(memory.handle), offset, bytes.size()));
      if (!result.is_contiguous() || result.size_in_bytes() != std::ssize(bytes)) {
        fail(ErrorKind::Runtime,
             "the device's read gave {} bytes, but must give {} contiguous ones",
             result.size_in_bytes(), bytes.size());
      }
      std::ranges::copy(result.bytes(), bytes.begin());
    });
  }

 private:
  nb::handle device_;
};

class PythonBackend final : public Backend {
 public:
  explicit PythonBackend(nb::handle device)
      : device_(owner_of(device)),
        name_(to_text(device.attr("name"), "a device's name")),
        memory_(to_integer(device.attr("recommended_max_memory"), "recommended_max_memory")) {}

  std::string name() const override { return name_; }
  int64_t recommended_memory() const override { return memory_; }

  std::optional<DeviceMemory> allocate(int64_t bytes, bool pinned) override {
    if (pinned) return host_->allocate(bytes, pinned);
    try {
      return call_python("allocate", [&] {
        return DeviceMemory{device().attr("allocate")(bytes).release().ptr()};
      });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Memory) throw;
      return std::nullopt;
    }
  }

  void free(const DeviceMemory& memory, int64_t bytes, bool pinned) noexcept override {
    if (pinned) return host_->free(memory, bytes, pinned);
    if (Py_IsInitialized() == 0) return;
    const nb::gil_scoped_acquire gil;
    object_of(memory.handle).dec_ref();
  }

  std::unique_ptr<Queue> open_queue() override { return std::make_unique<PythonQueue>(device()); }

 private:
  nb::handle device() const { return object_of(device_.get()); }

  std::shared_ptr<void> device_;
  std::string name_;
  int64_t memory_;
  std::unique_ptr<Backend> host_ = make_host_backend();
};

}  // namespace

DeviceProbe python_probe(nb::handle probe) {
  if (PyCallable_Check(probe.ptr()) == 0) reject_type("probe", "callable", probe);
  return [function = owner_of(probe)] {
    return call_python("probe", [&] {
      std::vector<std::unique_ptr<Backend>> backends;
      for (const nb::object& device : to_items(object_of(function.get())(), "the probe's result")) {
        backends.push_back(std::make_unique<PythonBackend>(device));
      }
      return backends;
    });
  };
}

}  // namespace wootz::python
