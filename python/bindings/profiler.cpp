// What is behind `wootz.profiler`.
#include "device/profiler.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "conversions.h"
#include "formats/chrome_trace.h"
#include "owners.h"

namespace wootz::python {

void bind_profiler(nb::module_& module) {
  using namespace nb::literals;
  const auto seconds = [](int64_t ns) { return static_cast<double>(ns) / 1e9; };
  nb::class_<TraceRecord>(module, "TraceRecord", "One kernel, copy or allocation.")
      .def_prop_ro(
          "kind", [](const TraceRecord& self) { return to_string(self.activity); },
          "'kernel', 'copy' or 'allocation'.")
      .def_ro("name", &TraceRecord::name, "The kernel's name, or what was copied or allocated.")
      .def_prop_ro(
          "device", [](const TraceRecord& self) { return self.device; }, "Where it happened.")
      .def_ro("stream", &TraceRecord::stream, "Such as 'default stream' or 'stream 3'.")
      .def_prop_ro(
          "start", [=](const TraceRecord& self) { return seconds(self.start_ns); },
          "In seconds from the start of the trace.")
      .def_prop_ro(
          "seconds", [=](const TraceRecord& self) { return seconds(self.duration_ns); },
          "How long it took.")
      .def_ro("bytes", &TraceRecord::bytes, "How many it moved or allocated.")
      .def("__repr__", [](const TraceRecord& self) {
        return format("<wootz.profiler.TraceRecord {} '{}' on {} of {}>", self.activity, self.name,
                      self.stream, self.device);
      });

  nb::class_<Trace>(module, "Trace", "What the profiler recorded. It prints as its summary.")
      .def(nb::init<>())
      .def_prop_ro(
          "records", [](const Trace& self) { return self.records; }, "By their start.")
      .def("summary", summarize, "A table of the calls, time and bytes for each name.")
      .def("__str__", summarize)
      .def(
          "save",
          [](const Trace& self, nb::handle path) { save_chrome_trace(to_path(path), self); },
          "path"_a, "Saves a Chrome trace, which Perfetto opens.");

  module.def(
      "start_profiler",
      [](nb::handle mode, bool wait_until_completed) {
        const TraceOptions options =
            TraceOptions::parse(to_text(mode, "mode"), wait_until_completed);
        without_gil([&] { start_profiler(options); });
      },
      "mode"_a.none(), "wait_until_completed"_a);
  module.def("stop_profiler", [](Trace& into) { into = without_gil(stop_profiler); });
}

}  // namespace wootz::python
