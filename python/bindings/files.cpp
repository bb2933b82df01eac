// Files of tensors.
#include "conversions.h"
#include "interruptible.h"
#include "owners.h"
#include "tensor_files/tensor_file.h"
#include "tensors.h"
#include "user_warnings.h"

namespace wootz::python {
namespace {

using namespace nb::literals;

nb::dict load(nb::handle path, nb::handle mmap) {
  const bool maps = to_optional_flag(mmap, "mmap").value_or(false);
  const TensorFile file =
      interruptible([maps, name = to_path(path)] { return load_tensors(name, maps); });
  for (const LeftOutEntry& entry : file.left_out) {
    warn(format("{}, so it is left out", entry.reason), /*stack_level=*/1);
  }
  nb::dict tensors;
  for (const auto& [name, tensor] : file.tensors) tensors[as_text(name)] = tensor;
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
  module.def("load_tensors", load, "path"_a, nb::kw_only(), "mmap"_a.none() = false,
             "The Buffers of a .safetensors, .npz, .npy or .max file, or of a sharded checkpoint's "
             "index or folder, by name. With mmap they are views of the file, which nothing may "
             "then write to.");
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
