// The Device, Stream and Event classes, and the functions that find devices.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>

#include "conversions.h"
#include "device/generator.h"
#include "device/stream.h"
#include "device/timeline.h"
#include "drivers/registry.h"
#include "formats/raw_bytes.h"
#include "owners.h"
#include "python_backend.h"
#include "shaders.h"
#include "tensors.h"

namespace wootz::python {
namespace {

using namespace nb::literals;

/// As PyTorch takes a seed: whatever `int()` does, from -2^63 to 2^64 - 1.
uint64_t to_seed(nb::handle object) {
  const nb::object seed = nb::steal(PyNumber_Long(object.ptr()));
  if (!seed.is_valid()) reject_type("seed", "an integer", object);
  if (seed < nb::int_(INT64_MIN) || seed > nb::int_(UINT64_MAX)) {
    fail(ErrorKind::Value, "seed {} does not fit in 64 bits", str_of(seed));
  }
  return PyLong_AsUnsignedLongLongMask(seed.ptr());
}

Buffer get_rng_state(const Device& device) {
  const GeneratorState state = device.generator().state();
  Buffer bytes(DType::UInt8, {sizeof(state)});
  std::memcpy(bytes.data(), &state, sizeof(state));
  return bytes;
}

void set_rng_state(const Device& device, nb::handle object) {
  const Buffer given = to_tensor(object, "the state").buffer;
  GeneratorState state;
  if (given.dtype() != DType::UInt8 || given.num_elements() != sizeof(state)) {
    fail(given.dtype() == DType::UInt8 ? ErrorKind::Value : ErrorKind::Type,
         "the state must be the {} bytes from get_rng_state, got {} of shape {}", sizeof(state),
         given.dtype(), shape_to_string(given.shape()));
  }
  const Buffer bytes = without_gil([&] { return as_host_bytes(given); });
  std::memcpy(static_cast<void*>(&state), bytes.data(), sizeof(state));
  device.generator().set_state(state);
}

nb::dict stats_of(const Device& device) {
  const MemoryStats stats = device.stats();
  nb::dict fields;
  fields["allocated_bytes"] = stats.allocated_bytes;
  fields["peak_allocated_bytes"] = stats.peak_allocated_bytes;
  fields["cached_bytes"] = stats.cached_bytes;
  fields["driver_bytes"] = stats.driver_bytes;
  fields["peak_driver_bytes"] = stats.peak_driver_bytes;
  fields["recommended_bytes"] = device.recommended_max_memory();
  fields["limit_bytes"] = stats.limit_bytes;
  fields["allocations"] = stats.allocations;
  fields["cache_hits"] = stats.cache_hits;
  fields["frees"] = stats.frees;
  fields["failed_allocations"] = stats.failed_allocations;
  return fields;
}

void set_memory_fraction(const Device& device, nb::handle fraction) {
  double value = 0;
  if (PyBool_Check(fraction.ptr()) || !nb::try_cast(fraction, value)) {
    reject_type("the fraction", "a number", fraction);
  }
  without_gil([&] { device.set_memory_fraction(value); });
}

ProbeResult probe(nb::handle kind) {
  return without_gil([name = to_text(kind, "kind")] { return probe_devices(name); });
}

std::vector<Device> parse(nb::handle spec, nb::handle kind_object) {
  const std::string kind = to_text(kind_object, "kind");
  if (PyUnicode_Check(spec.ptr())) {
    return without_gil([&, text = to_text(spec, "spec")] { return parse_devices(kind, text); });
  }
  if (PyBool_Check(spec.ptr())) reject_type("spec", "a count, a string or a list of indices", spec);
  const Sizes numbers = to_sizes(spec, "spec");
  const bool is_list = PySequence_Check(spec.ptr()) != 0;
  return without_gil(
      [&] { return is_list ? listed_devices(kind, numbers) : first_devices(kind, numbers[0]); });
}

void synchronize_all(Timeline::Errors errors) {
  for (const Device& device : Device::in_use()) Timeline::wait_for_device(device, errors);
}

template <class Handle>
bool is_equal(const Handle& self, nb::handle other) {
  return nb::isinstance<Handle>(other) &&
         self == to_instance<Handle>(other, "other", "initialised");
}

void bind_device(nb::class_<Device>& devices) {
  const auto construct = [](Device* self, nb::handle name) { new (self) Device(to_device(name)); };
  devices.def("__init__", construct, "name"_a)
      .def_prop_ro("kind", &Device::kind, "Such as 'cpu' or 'opencl'.")
      .def_prop_ro("index", &Device::index, "Its place among the devices of its kind.")
      .def_prop_ro(
          "name", [](const Device& self) { return as_text(self.name()); },
          "What the hardware calls itself.")
      .def_prop_ro("is_host", &Device::is_host, "Whether it is the CPU.")
      .def_prop_ro("default_stream", &Device::default_stream,
                   "The Stream that is current outside any `with stream:`.")
      .def("synchronize", &Device::synchronize, ReleaseGil(),
           "Waits for all of its streams, and raises the first error of their work.")
      .def("stats", stats_of, "The allocator's sizes, peaks and counts.")
      .def("empty_cache", &Device::empty_cache, ReleaseGil(),
           "Gives cached memory, and the workspace of models that are not in a call, back to the "
           "driver.")
      .def("set_per_process_memory_fraction", set_memory_fraction, "fraction"_a.none(),
           "Limits memory to this much, from 0 to 2, of the recommended most. 0 lifts the limit.")
      .def(
          "current_allocated_memory",
          [](const Device& self) { return self.stats().allocated_bytes; },
          "The bytes in live Buffers.")
      .def(
          "driver_allocated_memory", [](const Device& self) { return self.stats().driver_bytes; },
          "The bytes held from the driver, live and cached.")
      .def("recommended_max_memory", &Device::recommended_max_memory,
           "The device's memory in bytes. The CPU's respects the cgroup's limit.")
      .def(
          "manual_seed",
          [](const Device& self, nb::handle seed) {
            self.generator().set_state({to_seed(seed), 0});
          },
          "seed"_a.none(), "Seeds the device's generator.")
      .def(
          "seed", [](const Device& self) { self.generator().seed_randomly(); },
          "Seeds the device's generator at random.")
      .def("get_rng_state", get_rng_state, ReleaseGil(),
           "The generator's state, as uint8 on the CPU.")
      .def("set_rng_state", set_rng_state, "new_state"_a.none(),
           "Restores what get_rng_state gave.")
      .def("compile_shader", compile_shader, "source"_a.none(), nb::kw_only(),
           "include_dirs"_a = nb::tuple(),
           "Compiles kernels. #include looks in include_dirs and then in the working directory.")
      .def("load_library", load_library, "source"_a.none(),
           "Loads a saved ShaderLibrary from its bytes or its path.")
      .def("__eq__", is_equal<Device>, "other"_a.none())
      .def("__hash__", [](const Device& self) { return nb::hash(nb::cast(to_string(self))); })
      .def("__str__", [](const Device& self) { return to_string(self); })
      .def("__repr__", [](const Device& self) { return format("Device('{}')", self); })
      .def("__getstate__", [](const Device& self) { return to_string(self); })
      .def("__setstate__", construct);
}

void bind_stream(nb::class_<Stream>& streams) {
  streams
      .def(
          "__init__", [](Stream* self, nb::handle device) { new (self) Stream(to_device(device)); },
          "device"_a.none() = nb::none())
      .def_prop_ro(
          "device", [](const Stream& self) { return self.device(); }, "Where its work runs.")
      .def("synchronize", &Stream::synchronize, ReleaseGil(),
           "Waits for its work, and raises the first error.")
      .def("record_event", &Stream::record_event, ReleaseGil(), "enable_timing"_a = false,
           "An Event that is reached when the work so far is done.")
      .def(
          "wait_for",
          [](const Stream& self, nb::handle other) {
            if (nb::isinstance<Stream>(other)) {
              without_gil([&, stream = to_instance<Stream>(other, "other", "a Stream")] {
                self.wait_for(stream);
              });
            } else {
              without_gil([&, event = to_instance<Event>(other, "other", "a Stream or an Event")] {
                self.wait_for(event);
              });
            }
          },
          "other"_a.none(),
          "Holds back later work until a Stream's work so far, or an Event, is reached.")
      .def("__enter__",
           [](nb::handle self) {
             to_instance<Stream>(self, "self", "a Stream").enter();
             return nb::borrow(self);
           })
      .def("__exit__", [](const Stream& self, const nb::args& /*exception*/) { self.leave(); })
      .def("__eq__", is_equal<Stream>, "other"_a.none())
      .def(
          "__hash__",
          [](const Stream& self) { return reinterpret_cast<intptr_t>(self.timeline().get()) / 16; })
      .def("__repr__", [](const Stream& self) {
        return format("<wootz.Stream: {} of {}>", self.name(), self.device());
      });
}

void bind_event(nb::class_<Event>& events) {
  const auto stream_for = [](const Event& event, nb::handle stream) {
    return stream.is_none() ? Stream::current(event.device())
                            : to_instance<Stream>(stream, "stream", "a Stream");
  };
  events
      .def(
          "__init__",
          [](Event* self, nb::handle device, bool enable_timing) {
            new (self) Event(to_device(device), enable_timing);
          },
          "device"_a.none() = nb::none(), "enable_timing"_a = false)
      .def_prop_ro(
          "device", [](const Event& self) { return self.device(); },
          "The Device whose Streams record it.")
      .def(
          "record",
          [=](const Event& self, nb::handle stream) {
            without_gil([&, target = stream_for(self, stream)] { self.record(target); });
          },
          "stream"_a.none() = nb::none(),
          "Marks the end of the work so far on the current Stream, or this one.")
      .def(
          "wait",
          [=](const Event& self, nb::handle stream) {
            without_gil([&, target = stream_for(self, stream)] { target.wait_for(self); });
          },
          "stream"_a.none() = nb::none(),
          "Holds back later work on the current Stream, or this one.")
      .def("query", &Event::query, "Whether it has been recorded and reached.")
      .def("synchronize", &Event::synchronize, ReleaseGil(), "Waits until it is reached.")
      .def(
          "elapsed_time",
          [](const Event& self, nb::handle end) {
            const Event& last = to_instance<Event>(end, "end", "an Event");
            return without_gil([&] { return self.elapsed_milliseconds(last); });
          },
          "end"_a.none(), "Waits for both, and gives the milliseconds from this one to the other.");
}

}  // namespace

void bind_devices(nb::module_& module) {
  nb::class_<Device> devices(module, "Device",
                             "A device by name: 'cpu', 'cuda', 'opencl:1' or 'auto'.");
  nb::class_<Stream> streams(module, "Stream",
                             "Runs work in order, in the background. `with stream:` makes it the "
                             "current one of its device, in this thread.");
  nb::class_<Event> events(module, "Event", "A point in a Stream's work.");
  bind_device(devices);
  bind_stream(streams);
  bind_event(events);

  module.def("CPU", Device::cpu, "The host's Device.");
  module.def("devices", all_devices, ReleaseGil(), "Every device of every kind, the CPU first.");
  module.def(
      "device_count", [](nb::handle kind) { return probe(kind).devices.size(); }, "kind"_a,
      "The number of devices of a kind, such as 'opencl'.");
  module.def(
      "is_available", [](nb::handle kind) { return !probe(kind).devices.empty(); }, "kind"_a,
      "Whether there is a device of a kind. If not, Device(kind) says why.");
  module.def(
      "parse_devices", parse, "spec"_a.none(), "kind"_a,
      "The devices that a count (2, '2'; -1 or 'auto' for all) or indices ([0, 2], '0,2') name.");
  module.def(
      "register_device_kind",
      [](nb::handle kind, nb::handle probe) {
        register_device_kind(to_text(kind, "kind"), python_probe(probe));
      },
      "kind"_a, "probe"_a,
      "Adds a kind of device. On first use, probe() gives a DeviceBackend for each.");
  module.def(
      "synchronize", [] { synchronize_all(Timeline::Errors::Raise); }, ReleaseGil(),
      "Waits for every device in use, and raises the first error of their work.");
  module.def(
      "manual_seed", [](nb::handle seed) { seed_all_devices(to_seed(seed)); }, "seed"_a.none(),
      "Seeds every device, those first used later too.");
  module.def(
      "empty_cache", [] { std::ranges::for_each(Device::in_use(), &Device::empty_cache); },
      ReleaseGil(), "Does what Device.empty_cache does, for every device in use.");

  // Queued work may need the interpreter, or a driver that is about to be unloaded.
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { synchronize_all(Timeline::Errors::Keep); }, ReleaseGil()));
}

}  // namespace wootz::python
