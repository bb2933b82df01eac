// What `wootz.onnx` needs beyond `wootz.load`.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "api/load.h"
#include "conversions.h"
#include "import/onnx/types.h"
#include "interruptible.h"
#include "owners.h"
#include "tensors.h"

namespace wootz::python {
namespace {

using namespace nb::literals;

/// `source` is a path, or an array of the file's bytes.
MethodArchive open_source(nb::handle source) {
  if (nb::isinstance<nb::str>(source)) return open_archive(kDefaultMethod, to_path(source));
  return {std::string(kDefaultMethod), to_tensor(source, "the model").buffer, "the model"};
}

nb::list describe_values(const std::vector<onnx::ValueInfo>& values) {
  nb::list all;
  for (const onnx::ValueInfo& value : values) {
    nb::list shape;
    for (const onnx::Dimension& x : value.shape.value_or(std::vector<onnx::Dimension>())) {
      shape.append(x.size >= 0      ? nb::object(nb::int_(x.size))
                   : x.name.empty() ? nb::none()
                                    : nb::object(as_text(x.name)));
    }
    using enum onnx::ValueInfo::Kind;
    const std::string tensor = format("tensor({})", onnx::name_of_type(value.type));
    if (value.kind != Tensor) shape = nb::list();
    all.append(nb::make_tuple(
        as_text(value.name), value.kind == Sequence ? format("seq({})", tensor) : tensor,
        value.shape || value.kind != Tensor ? nb::object(shape) : nb::none()));
  }
  return all;
}

nb::dict describe(const MethodArchive& archive) {
  const onnx::Model model = onnx::read_model(archive.bytes, archive.name);
  nb::list initializers;
  for (const onnx::StoredTensor& x : model.graph.initializers) initializers.append(as_text(x.name));
  nb::dict metadata;
  for (const auto& [key, value] : model.metadata) metadata[as_text(key)] = as_text(value);
  nb::dict about;
  about["producer_name"] = as_text(model.producer);
  about["graph_name"] = as_text(model.graph.name);
  about["graph_description"] = as_text(model.graph.description);
  about["domain"] = as_text(model.domain);
  about["description"] = as_text(model.description);
  about["version"] = model.version;
  about["custom_metadata_map"] = metadata;
  nb::dict all;
  all["inputs"] = describe_values(model.graph.inputs);
  all["outputs"] = describe_values(model.graph.outputs);
  all["initializers"] = initializers;
  all["about"] = about;
  return all;
}

nb::object compile(MethodArchive archive, const nb::dict& values,
                   std::map<std::string, Sizes> shapes, std::map<std::string, int64_t> sizes,
                   const Options& options) {
  archive.givens = {.shapes = std::move(shapes), .sizes = std::move(sizes)};
  // Files that an earlier compilation opened would be shared between threads.
  archive.external = std::make_shared<onnx::ExternalFiles>(archive.file ? archive.name : "");
  for (const auto& [name, value] : values) {
    archive.givens.values[to_text(name, "a name")] = to_tensor(value, "an input").buffer;
  }
  try {
    return nb::cast(interruptible([&] { return compile_methods({&archive, 1}, options); }));
  } catch (const onnx::NeedsInputs& needs) {
    return nb::cast(needs.inputs());
  }
}

}  // namespace

void bind_onnx(nb::module_& module) {
  nb::class_<MethodArchive>(module, "OnnxFile", "An ONNX model that stays open.")
      .def(
          "__init__",
          [](MethodArchive* self, nb::handle source) {
            new (self) MethodArchive(open_source(source));
          },
          "source"_a)
      .def("describe", describe)
      .def("compile", compile, "values"_a, "shapes"_a, "sizes"_a, "options"_a,
           "A Model, or the names of further inputs whose values it needs.");
}

}  // namespace wootz::python
