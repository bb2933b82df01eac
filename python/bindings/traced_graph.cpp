// What the `torch.compile` backend hands its graphs to.
#include "api/traced_graph.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "base/error.h"
#include "bindings.h"
#include "device/stream.h"
#include "interruptible.h"
#include "os/build_id.h"
#include "os/shared_library.h"
#include "parallel/guest_threads.h"
#include "tensor/default_dtype.h"
#include "tensor/philox.h"
#include "tensors.h"
#include "torch_tensors.h"

namespace wootz::python {
namespace {

BorrowedTensor borrow(nb::handle object) {
  std::optional<BorrowedTensor> tensor = borrow_tensor(object);
  if (!tensor) fail(ErrorKind::Type, "expected a tensor, got {}", name_of_type(object));
  return *std::move(tensor);
}

void construct(TracedGraph* self, std::string_view program, const nb::dict& constants) {
  const StreamScope synchronous(Device::cpu().default_stream());
  const ops::DefaultDTypeScope default_dtype(torch_default_dtype());
  new (self) TracedGraph(program, [&](const std::string& name) {
    return borrow(constants[name.c_str()]).buffer.copy();
  });
}

std::vector<std::pair<std::string, std::string>> list_unsupported(const TracedGraph& graph) {
  std::vector<std::pair<std::string, std::string>> list;
  for (const UnsupportedOperator& op : graph.unsupported()) list.emplace_back(op.name, op.reason);
  return list;
}

Model compile_graph(const TracedGraph& graph, std::vector<Sizes> input_strides,
                    const nb::list& frozen, std::vector<std::optional<Sizes>> output_strides,
                    const Options& options, bool releases_inputs) {
  const StreamScope synchronous(Device::cpu().default_stream());
  StridedInterface interface{std::move(input_strides), {}, std::move(output_strides)};
  std::vector<BorrowedTensor> owners;
  for (const nb::handle object : frozen) {
    const Buffer weight = object.is_none() ? Buffer() : owners.emplace_back(borrow(object)).buffer;
    interface.frozen.push_back(!weight.defined() || weight.is_contiguous() ? weight
                                                                           : weight.copy());
  }
  return interruptible([&] { return graph.compile(interface, options, releases_inputs); });
}

/// PyTorch's OpenMP threads, by the entry points that GCC's, LLVM's and Intel's runtimes all have.
std::optional<GuestThreads> find_torch_threads() {
  const SharedLibrary torch = SharedLibrary::already_loaded("libtorch_cpu.so");
  GuestThreads threads{};
  const bool found = torch.find(threads.start, "GOMP_parallel_start") &&
                     torch.find(threads.join, "GOMP_parallel_end");
  return found ? std::optional(threads) : std::nullopt;
}

nb::object consume(const Model& model, nb::list arguments, bool on_torch_threads) {
  static const std::optional<GuestThreads> kThreads = find_torch_threads();
  const UsingGuestThreads guests(kThreads && on_torch_threads ? &*kThreads : nullptr);
  BoundArguments bound =
      bind_arguments(model, nb::steal<nb::args>(PyList_AsTuple(arguments.ptr())), nb::kwargs());
  arguments.clear();
  const GiveUpInput give_up = [&](int input) {
    const nb::gil_scoped_acquire gil;
    bound.owners.at(input).reset();
  };
  return call_bound(model, bound, &give_up);
}

}  // namespace

void bind_traced_graph(nb::module_& module) {
  module.attr("SEED_ARGUMENT") = ops::kSeedArgument;
  module.attr("BUILD_ID") = nb::bytes(build_id().data(), build_id().size());
  module.def(
      "consume", consume, nb::arg("model"), nb::arg("arguments"), nb::arg("on_torch_threads"),
      "Calls a model with a flat list of tensors, which it empties. It drops each as soon as "
      "the model releases it. PyTorch's threads may take the place of Wootz's own.");
  nb::class_<TracedGraph>(module, "TracedGraph", "A graph from the torch.compile backend.")
      .def("__init__", construct, nb::arg("program"), nb::arg("constants"))
      .def_prop_ro("unsupported", list_unsupported, "Each operator's name, and the reason if any.")
      .def("compile", compile_graph, nb::arg("input_strides"), nb::arg("frozen"),
           nb::arg("output_strides"), nb::arg("options"), nb::arg("releases_inputs"));
}

}  // namespace wootz::python
