// The DType and Buffer classes.
#include "device/buffer.h"

#include <nanobind/stl/string.h>

#include <utility>

#include "buffer_protocol.h"
#include "capsules.h"
#include "conversions.h"
#include "device/generator.h"
#include "device/shared_memory.h"
#include "device/storage.h"
#include "device/stream.h"
#include "device/transfer.h"
#include "elements.h"
#include "formats/mapped_file.h"
#include "formats/raw_bytes.h"
#include "numpy_arrays.h"
#include "owners.h"
#include "tensors.h"
#include "torch_tensors.h"

namespace wootz::python {
namespace {

using namespace nb::literals;
using BufferClass = nb::class_<Buffer>;

/// What each constructor is told, converted while the GIL is held.
struct Request {
  Request(nb::handle dtype, nb::handle shape, nb::handle device)
      : dtype(to_dtype(dtype)), shape(to_sizes(shape, "a shape")), device(to_device(device)) {}

  DType dtype;
  Sizes shape;
  Device device;
};

void construct(Buffer* self, nb::handle dtype, nb::handle shape, nb::handle device, bool pinned) {
  Request request(dtype, shape, device);
  without_gil(
      [&] { new (self) Buffer(request.dtype, std::move(request.shape), request.device, pinned); });
}

Buffer zeros(nb::handle shape, nb::handle dtype, nb::handle device, bool pinned) {
  const Request request(dtype, shape, device);
  return without_gil(
      [&] { return Buffer::zeros(request.dtype, request.shape, request.device, pinned); });
}

template <Distribution Kind>
Buffer random(nb::handle shape, nb::handle dtype, nb::handle device) {
  const Request request(dtype, shape, device);
  return without_gil(
      [&] { return random_buffer(Kind, request.dtype, request.shape, request.device); });
}

/// The copy is complete on return, since the source's owner knows nothing of streams.
Buffer independent_copy(const Buffer& source) {
  return without_gil([&] { return source.device().is_host() ? host_copy(source) : source.copy(); });
}

Buffer from_dlpack(nb::handle object, nb::handle copy) {
  const std::optional<bool> wants_copy = to_optional_flag(copy, "copy");
  if (wants_copy != true && is_torch_tensor(object) &&
      nb::cast<bool>(object.attr("requires_grad"))) {
    raise_buffer_error(
        "autograd would not see writes to a tensor that requires grad; use detach()");
  }
  auto [buffer, is_copy] = to_tensor(object, "the argument of from_dlpack");
  if (is_copy && wants_copy == false) {
    raise_buffer_error("the tensor is unaligned, byte-swapped or lazily negated, and needs a copy");
  }
  return !is_copy && wants_copy.value_or(buffer.read_only()) ? independent_copy(buffer)
                                                             : std::move(buffer);
}

Buffer from_numpy(nb::handle object) {
  const std::optional<nb::object> array = as_usable_array(object);
  if (!array) reject_type("the argument of from_numpy", "a NumPy array", object);
  Buffer view = view_of_array(*array, owner_of(*array));
  return view.read_only() || !view.is_contiguous() ? independent_copy(view) : std::move(view);
}

MapMode to_map_mode(nb::handle object) {
  const std::string mode = to_text(object, "mode");
  if (mode == "r" || mode == "readonly") return MapMode::LenientReadOnly;
  if (mode == "c" || mode == "copyonwrite") return MapMode::CopyOnWrite;
  if (mode == "r+" || mode == "readwrite") return MapMode::ReadWrite;
  if (mode == "w+" || mode == "write") return MapMode::Create;
  fail(ErrorKind::Value,
       "unknown mode '{}'; the modes are 'readonly' ('r'), 'copyonwrite' ('c'), 'readwrite' ('r+') "
       "and 'write' ('w+')",
       mode);
}

Buffer map(nb::handle filename, nb::handle dtype, nb::handle shape, nb::handle mode,
           nb::handle offset) {
  return map_tensor(to_path(filename), to_dtype(dtype),
                    shape.is_none() ? std::nullopt : std::optional(to_sizes(shape, "a shape")),
                    to_map_mode(mode), to_integer(offset, "offset"));
}

nb::object to_numpy(const Buffer& buffer) {
  return array_over(without_gil([&] {
    if (!buffer.in_host_memory() || buffer.read_only()) return host_copy(buffer);
    buffer.synchronize();
    return buffer;
  }));
}

nb::object as_array(const Buffer& buffer, nb::handle dtype, nb::handle copy) {
  const std::optional<bool> wants_copy = to_optional_flag(copy, "copy");
  if (wants_copy == false &&
      (!buffer.in_host_memory() || buffer.read_only() || size_in_bits(buffer.dtype()) < 8)) {
    fail(ErrorKind::Value, "this Buffer becomes an array only as a copy");
  }
  const nb::object array = to_numpy(buffer);
  return array.attr("astype")(dtype.is_none() ? array.attr("dtype") : nb::borrow(dtype),
                              "copy"_a = wants_copy == true);
}

/// `target` is a Device, or a Stream to do the copy on.
nb::object move_to(nb::handle self, nb::handle target, bool always_copy) {
  const Buffer& buffer = to_buffer(self, "self");
  const Stream stream = nb::isinstance<Stream>(target)
                            ? to_instance<Stream>(target, "device", "a Stream")
                            : Stream::current(to_device(target));
  Buffer result = without_gil([&] {
    const StreamScope scope(stream);
    const Buffer moved = buffer.to(stream.device());
    return always_copy && moved.same_view(buffer) ? buffer.copy() : moved;
  });
  return result.same_view(buffer) ? nb::borrow(self) : nb::cast(std::move(result));
}

nb::object move_to_each(nb::handle self, nb::handle targets) {
  if (!PyList_Check(targets.ptr()) && !PyTuple_Check(targets.ptr()))
    return move_to(self, targets, false);
  nb::list results;
  for (const nb::object& target : to_items(targets, "devices"))
    results.append(move_to(self, target, false));
  return results;
}

nb::object share(nb::handle self) {
  const Buffer& buffer = to_buffer(self, "self");
  // It teaches queues and pipes to send shared Buffers, and is too slow for every `import wootz`.
  nb::module_::import_("wootz.multiprocessing");
  without_gil([&] { buffer.synchronize(); });
  share_memory(buffer);  // with the GIL, so that no view is made or moved meanwhile
  return nb::borrow(self);
}

nb::tuple get_state(const Buffer& buffer) {
  const Buffer host = without_gil([&] { return as_host_bytes(buffer); });
  return nb::make_tuple(to_string(buffer.dtype()), as_tuple(buffer.shape()),
                        to_string(buffer.device()), buffer.pinned(),
                        nb::bytes(host.data(), host.size_in_bytes()));
}

void set_state(Buffer* self, const nb::tuple& state) {
  if (state.size() != 5) fail(ErrorKind::Value, "the pickled state of a Buffer is damaged");
  const Request request(state[0], state[1], state[2]);
  const bool pinned = to_optional_flag(state[3], "pinned") == true;
  const Buffer contents = import_python_buffer(state[4]).view(request.dtype, request.shape);
  without_gil([&] {
    Buffer result(request.dtype, request.shape, request.device, pinned);
    result.inplace_copy_from(contents);
    new (self) Buffer(std::move(result));
  });
}

void bind_dtype(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "DType", "The type of a tensor's elements.");
  for (int i = 0; i < kDTypeCount; ++i) {
    dtypes.value(to_string(static_cast<DType>(i)).c_str(), static_cast<DType>(i));
  }
  dtypes.def_prop_ro("size_in_bytes", size_in_bytes, "Rounded up for float4_e2m1fn.")
      .def("to_numpy", numpy_dtype, "NumPy's dtype. Those that it lacks come from ml_dtypes.");
}

void bind_constructors(BufferClass& buffers) {
  const auto device = "device"_a.none() = nb::none();
  const auto float32 = "dtype"_a = DType::Float32;
  buffers.def("__init__", construct, "dtype"_a.none(), "shape"_a, device, "pinned"_a = false)
      .def_static("zeros", zeros, "shape"_a, "dtype"_a.none(), device, "pinned"_a = false,
                  "A Buffer whose bits are all zero.")
      .def_static("rand", random<Distribution::Uniform>, "shape"_a, float32, device,
                  "Uniform values in [0, 1) from the device's generator.")
      .def_static("randn", random<Distribution::Normal>, "shape"_a, float32, device,
                  "Standard normal values from the device's generator.")
      .def_static("from_numpy", from_numpy, "arr"_a.none(),
                  "Shares the array's memory, unless it is read-only or not contiguous.")
      .def_static("from_dlpack", from_dlpack, "x"_a.none(), "copy"_a.none() = nb::none(),
                  "Shares the memory of any tensor or buffer. A read-only one is copied unless "
                  "copy is False.")
      .def_static("mmap", map, "filename"_a, "dtype"_a.none(), "shape"_a.none(),
                  "mode"_a = "copyonwrite", "offset"_a = 0,
                  "Maps a part of a file, with the modes of numpy.memmap.");
}

void bind_properties(BufferClass& buffers) {
  buffers.def_prop_ro("dtype", &Buffer::dtype, "The type of its elements.")
      .def_prop_ro(
          "shape", [](const Buffer& self) { return as_tuple(self.shape()); },
          "The size of each axis.")
      .def_prop_ro(
          "strides", [](const Buffer& self) { return as_tuple(self.strides()); }, "In elements.")
      .def_prop_ro("rank", &Buffer::rank, "The number of axes.")
      .def_prop_ro("num_elements", &Buffer::num_elements, "The product of its sizes.")
      .def_prop_ro(
          "element_size", [](const Buffer& self) { return size_in_bytes(self.dtype()); },
          "In bytes, rounded up.")
      .def_prop_ro("device", &Buffer::device, "The Device that it belongs to.")
      .def_prop_ro(
          "stream", [](const Buffer& self) { return self.storage()->stream(); },
          "The Stream that was current when its memory was allocated.")
      .def_prop_ro("pinned", &Buffer::pinned,
                   "Whether it is host memory that its device transfers quickly.")
      .def_prop_ro(
          "is_host", [](const Buffer& self) { return self.device().is_host(); },
          "Whether its device is the CPU.")
      .def_prop_ro("is_contiguous", &Buffer::is_contiguous,
                   "Whether it is row-major, with no gaps.")
      .def_prop_ro(
          "is_shared", [](const Buffer& self) { return self.storage()->segment() != nullptr; },
          "Whether it is in memory that other processes can map.")
      .def_prop_ro("is_read_only", &Buffer::read_only, "Whether writes to it are refused.");
}

void bind_elements(BufferClass& buffers) {
  const auto show = [](const char* function) {
    return [function](nb::handle self) {
      return nb::module_::import_("wootz._printing").attr(function)(self);
    };
  };
  buffers.def("__getitem__", index_buffer, "key"_a.none())
      .def(
          "__setitem__",
          [](const Buffer& self, nb::handle key, nb::handle value) {
            assign(index_buffer(self, key), value);
          },
          "key"_a.none(), "value"_a.none())
      .def("__len__",
           [](const Buffer& self) {
             if (self.rank() == 0) fail(ErrorKind::Type, "a Buffer of rank 0 has no length");
             return self.shape().front();
           })
      .def("item", item_of, "The only element, as a Python number.")
      .def("__bool__", [](const Buffer& self) { return nb::bool_(item_of(self)); })
      .def("__int__", [](const Buffer& self) { return nb::int_(item_of(self)); })
      .def("__float__", [](const Buffer& self) { return nb::float_(item_of(self)); })
      .def("__str__", show("buffer_str"))
      .def("__repr__", show("buffer_repr"))
      .def("_edges", edges_of, ReleaseGil());
}

void bind_copies(BufferClass& buffers) {
  buffers
      .def(
          "view",
          [](const Buffer& self, nb::handle dtype, nb::handle shape) {
            if (shape.is_none()) return self.view(to_dtype(dtype));
            return self.view(to_dtype(dtype), to_sizes(shape, "a shape"));
          },
          "dtype"_a.none(), "shape"_a.none() = nb::none(),
          "The same bytes as another dtype and shape. With no shape, the last axis is resized.")
      .def(
          "astype",
          [](const Buffer& self, nb::handle dtype) {
            return without_gil([&, target = to_dtype(dtype)] { return self.astype(target); });
          },
          "dtype"_a.none(), "A contiguous copy with each element converted.")
      .def("contiguous", &Buffer::copy, ReleaseGil(),
           "A contiguous copy, even if this is contiguous.")
      .def(
          "copy",
          [](nb::handle self, nb::handle device) {
            if (!device.is_none()) return move_to(self, device, /*always_copy=*/true);
            const Buffer& buffer = to_buffer(self, "self");
            return nb::cast(without_gil([&] { return buffer.copy(); }));
          },
          "device"_a.none() = nb::none(), "A contiguous copy, on the same device by default.")
      .def(
          "to", move_to_each, "device"_a,
          "This Buffer if it is on the Device, or the Stream's, and otherwise a copy there. A list "
          "gives a list.")
      .def(
          "inplace_copy_from",
          [](const Buffer& self, nb::handle source) {
            const Buffer from = to_tensor(source, "src").buffer;
            announce_write(self);
            without_gil([&] { self.inplace_copy_from(from); });
          },
          "src"_a.none(),
          "Copies a tensor of the same dtype and number of elements, in row-major order.")
      .def(
          "host_alias",
          [](const Buffer& self) {
            self.synchronize();
            return self.host_alias();
          },
          ReleaseGil(),
          "A CPU Buffer over the same memory. Synchronize between uses of the one and the other.");
}

void bind_exchange(BufferClass& buffers) {
  const auto optional = [](const char* name) { return nb::arg(name).none() = nb::none(); };
  buffers
      .def("to_numpy", to_numpy,
           "A writable array: a view of host memory where it can be, else a copy.")
      .def("__array__", as_array, optional("dtype"), optional("copy"))
      .def("__dlpack__", export_capsule, nb::kw_only(), optional("stream"), optional("max_version"),
           optional("dl_device"), optional("copy"))
      .def("__dlpack_device__", dlpack_device)
      .def("share_memory", share,
           "Moves its storage, with every view of it, to shared memory, and returns this Buffer. "
           "It then crosses the queues and pipes of multiprocessing without a copy.")
      .def("__getstate__", get_state)
      .def("__setstate__", set_state);
}

}  // namespace

void bind_buffer(nb::module_& module) {
  import_numpy();
  bind_dtype(module);
  BufferClass buffers(
      module, "Buffer", nb::type_slots(buffer_protocol_slots()), nb::is_weak_referenceable(),
      "A strided view of memory on a device. A new one is contiguous and not "
      "initialised; a pinned one is host memory that the device transfers quickly.");
  bind_constructors(buffers);
  bind_properties(buffers);
  bind_elements(buffers);
  bind_copies(buffers);
  bind_exchange(buffers);

  module.def(
      "batch_inplace_copy",
      [](nb::handle destinations, nb::handle sources) {
        const std::vector<Buffer> to = to_buffers(destinations, "dsts");
        const std::vector<Buffer> from = to_buffers(sources, "srcs");
        announce_writes(to);
        without_gil([&] { batch_inplace_copy(to, from); });
      },
      "dsts"_a, "srcs"_a,
      "Copies each source to its destination, with one submission for each device.");
  module.def(
      "copy_pinned_to_destinations",
      [](nb::handle source, nb::handle destinations) {
        const Buffer& from = to_buffer(source, "source");
        const std::vector<Buffer> to = to_buffers(destinations, "destinations");
        announce_writes(to);
        without_gil([&] { copy_pinned_to_destinations(from, to); });
      },
      "source"_a, "destinations"_a,
      "Copies one host Buffer to many. Its stream then waits for theirs.");
}

}  // namespace wootz::python
