#include "api/traced_graph.h"

#include <algorithm>

#include "api/environment.h"
#include "graph/rewrite.h"
#include "tensor/tensor.h"

namespace wootz {

TracedGraph::TracedGraph(std::string_view program, const LoadTensor& load_constant)
    : imported_(import_json(program, load_constant)) {
  ops::support_only(imported_.signature.state.empty(), "it writes to a constant");
  remove_dead_nodes(imported_.graph);
}

Model TracedGraph::compile(const StridedInterface& interface, const Options& options,
                           bool releases_inputs) const {
  require_supported(imported_);
  CompileOptions resolved = resolve_options(options);
  resolved.releases_inputs = releases_inputs;
  // Dynamo traces a module again for other shapes, and each graph would pack the same weights.
  if (std::ranges::any_of(interface.frozen, &Buffer::defined)) {
    resolved.weight_store = WeightStore::of_process();
  }
  const Device device = resolve_device(options, resolved.target);
  Program program = wootz::compile(imported_.graph, interface, resolved);
  Signature signature{.result = imported_.signature.result};
  for (const TensorSpec& input : program.inputs) {
    signature.parameters.push_back(
        {input.name, {.kind = Tree::Kind::Tensor, .slot = signature.positional_count++}});
  }
  return {std::move(program), std::move(signature), resolved.threads, device};
}

}  // namespace wootz
