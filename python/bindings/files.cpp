// Files of tensors.
#include "conversions.h"
#include "formats/tensor_file.h"
#include "owners.h"
#include "tensors.h"

namespace wootz::python {
namespace {

using namespace nb::literals;

nb::dict load(nb::handle path) {
  nb::dict tensors;
  for (const auto& [name, tensor] :
       without_gil([file = to_path(path)] { return load_tensors(file); })) {
    tensors[as_text(name)] = tensor;
  }
  return tensors;
}

void save(nb::handle path, nb::handle tensors) {
  if (!nb::hasattr(tensors, "keys"))
    reject_type("tensors", "a mapping from names to tensors", tensors);
  std::vector<NamedTensor> entries;
  for (const nb::object& key : to_items(tensors.attr("keys")(), "the names")) {
    const std::string name = to_text(key, "a tensor's name");
    entries.push_back(
        {name, to_tensor(nb::object(tensors[key]), format("tensor '{}'", name)).buffer});
  }
  without_gil([&, file = to_path(path)] { save_tensors(file, entries); });
}

}  // namespace

void bind_files(nb::module_& module) {
  module.def("load_tensors", load, "path"_a,
             "The Buffers of a .safetensors, .npz, .npy or .max file, by name.");
  module.def("save_tensors", save, "path"_a, "tensors"_a,
             "Saves atomically as .safetensors, .npz or .npy, by the path's suffix.");
  module.def(
      "load_max_buffer",
      [](nb::handle path) {
        return without_gil([file = to_path(path)] { return load_max_buffer(file); });
      },
      "path"_a, "The tensor of a MAX checkpoint file.");
}

}  // namespace wootz::python
