// The ShaderLibrary and Shader classes.
#include "shaders.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "buffer_protocol.h"
#include "conversions.h"
#include "drivers/cuda/nvrtc.h"
#include "formats/mapped_file.h"
#include "formats/raw_bytes.h"
#include "os/atomic_file.h"
#include "owners.h"
#include "torch_tensors.h"

namespace wootz::python {
namespace {

using namespace nb::literals;

ShaderNumber to_number(nb::handle object, const std::string& what) {
  nb::object number = nb::borrow(object);
  if (nb::isinstance(object, nb::module_::import_("numpy").attr("generic")))
    number = object.attr("item")();
  if (PyFloat_Check(number.ptr())) return PyFloat_AsDouble(number.ptr());
  if (!PyLong_Check(number.ptr()))
    reject_type(what, "a Buffer, a number or a tuple of numbers", object);
  if (uint64_t large = 0; nb::try_cast(number, large) && large > INT64_MAX) return large;
  return to_integer(number, what);
}

void launch(const Shader& shader, const nb::args& given, nb::handle threads,
            nb::handle group_size) {
  std::vector<ShaderArgument> arguments;
  for (const nb::handle object : given) {
    if (nb::isinstance<Buffer>(object)) {
      arguments.emplace_back(to_buffer(object, "an argument"));
      continue;
    }
    const std::string what =
        format("argument {} of kernel '{}'", arguments.size(), shader.info().name);
    const bool is_vector = PyTuple_Check(object.ptr()) || PyList_Check(object.ptr());
    std::vector<ShaderNumber> lanes;
    for (const nb::object& lane :
         is_vector ? to_items(object, what) : std::vector{nb::borrow(object)}) {
      lanes.push_back(to_number(lane, what));
    }
    arguments.emplace_back(std::move(lanes));
  }
  const Sizes grid = threads.is_none() ? Sizes() : to_sizes(threads, "threads");
  const Sizes group = group_size.is_none() ? Sizes() : to_sizes(group_size, "group_size");
  const std::vector<KernelParameter>& parameters = shader.info().parameters;
  for (size_t i = 0; i < std::min(arguments.size(), parameters.size()); ++i) {
    const auto* buffer = std::get_if<Buffer>(&arguments[i]);
    if (buffer != nullptr && parameters[i].kind != KernelParameter::Kind::ConstPointer)
      announce_write(*buffer);
  }
  without_gil([&] { shader.launch(arguments, grid, group); });
}

std::vector<std::string> kernel_names(const ShaderLibrary& library) {
  std::vector<std::string> names;
  for (const Shader& shader : library.kernels()) names.push_back(shader.info().name);
  return names;
}

Shader find_kernel(const ShaderLibrary& library, const std::string& name) {
  for (const Shader& shader : library.kernels()) {
    if (shader.info().name == name) return shader;
  }
  raise_attribute_error(
      format("the library has no kernel '{}'; it has [{}]", name, join(kernel_names(library))));
}

}  // namespace

ShaderLibrary compile_shader(const Device& device, nb::handle source, nb::handle include_dirs) {
  const std::string text = to_text(source, "source");
  std::vector<std::string> folders;
  for (const nb::object& folder : to_items(include_dirs, "include_dirs"))
    folders.push_back(to_path(folder));
  folders.emplace_back(".");
  return without_gil([&] { return ShaderLibrary::compile(device, text, folders); });
}

ShaderLibrary load_library(const Device& device, nb::handle source) {
  const Buffer bytes = PyObject_CheckBuffer(source.ptr()) != 0
                           ? import_python_buffer(source)
                           : read_file(OpenFile(to_path(source)));
  return without_gil([&] { return ShaderLibrary::load(device, host_copy(bytes).bytes()); });
}

void bind_shaders(nb::module_& module) {
  for (const nb::handle folder : nb::module_::import_("sys").attr("path")) {
    // An empty entry is the working folder, from which no library is loaded unasked.
    if (!PyUnicode_Check(folder.ptr()) || nb::len(folder) == 0) continue;
    cuda::add_package_folder(to_path(folder));
  }

  nb::class_<Shader>(module, "Shader", "One kernel of a ShaderLibrary.")
      .def("__call__", launch, "args"_a, "threads"_a.none() = nb::none(),
           "group_size"_a.none() = nb::none(),
           "Queues the kernel on the current stream. By default there is a thread for each element "
           "of the first Buffer, in groups that the driver chooses.")
      .def_prop_ro(
          "name", [](const Shader& self) { return self.info().name; },
          "The kernel's name in its source.")
      .def_prop_ro(
          "device", [](const Shader& self) { return self.device(); },
          "The Device that it was compiled for.")
      .def_prop_ro(
          "max_group_size", [](const Shader& self) { return self.info().max_group_size; },
          "The most threads in one group.")
      .def("__repr__", [](const Shader& self) {
        const auto declare = [](const KernelParameter& p) {
          return format("{} {}", p.type_name, p.name);
        };
        return format("<wootz.Shader {}({})>", self.info().name,
                      join(self.info().parameters, ", ", declare));
      });

  nb::class_<ShaderLibrary>(module, "ShaderLibrary",
                            "Compiled kernels, which are its attributes and its items.")
      .def("__getattr__", find_kernel)
      .def("__getitem__", find_kernel)
      .def("__iter__",
           [](const ShaderLibrary& self) { return nb::iter(nb::cast(kernel_names(self))); })
      .def("__dir__", kernel_names)
      .def("__bytes__",
           [](const ShaderLibrary& self) {
             const std::vector<std::byte> bytes = without_gil([&] { return self.to_bytes(); });
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def(
          "save",
          [](const ShaderLibrary& self, nb::handle path) {
            without_gil([&, name = to_path(path)] {
              AtomicFile file(name);
              file.write(self.to_bytes());
              file.commit();
            });
          },
          "path"_a, "Saves what bytes() gives, for Device.load_library.")
      .def("__repr__", [](const ShaderLibrary& self) {
        return format("<wootz.ShaderLibrary [{}]>", join(kernel_names(self)));
      });
}

}  // namespace wootz::python
