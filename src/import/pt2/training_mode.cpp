#include "import/pt2/training_mode.h"

#include <algorithm>
#include <iterator>

namespace wootz::pt2 {
namespace {

/// Null if the node leaves it out.
const Argument* argument_of(const Node& node, std::string_view name) {
  const auto found = std::ranges::find(node.inputs, name, &NamedArgument::name);
  return found != node.inputs.end() ? &found->argument : nullptr;
}

/// Python's truth value of an argument. Nothing if the node leaves it out.
std::optional<bool> truth_of(const Node& node, std::string_view name) {
  const Argument* argument = argument_of(node, name);
  if (argument == nullptr) return std::nullopt;
  const auto* literal = argument->as<Literal>();
  return literal == nullptr || (*literal != Literal() && *literal != Literal(false) &&
                                *literal != Literal(int64_t{0}) && *literal != Literal(0.0));
}

bool trains(const Node& node) {
  const auto is_set = [&](std::string_view name) { return truth_of(node, name) == true; };
  if (node.target.find("_norm") != std::string::npos) {
    return is_set("running_mean") && (is_set("training") || is_set("use_input_stats"));
  }
  const bool drops_nothing = truth_of(node, "p") == false || truth_of(node, "dropout") == false;
  return !drops_nothing && (is_set("train") || is_set("training") || is_set("dropout_p"));
}

}  // namespace

std::vector<TrainingOperator> find_training_operators(const Graph& graph) {
  std::vector<TrainingOperator> found;
  for (const Node& node : graph.nodes) {
    if (trains(node)) found.push_back({node.target, node.module_path});
    for (const NamedArgument& input : node.inputs) {
      if (const auto* subgraph = input.argument.as<std::shared_ptr<const Graph>>()) {
        std::ranges::move(find_training_operators(**subgraph), std::back_inserter(found));
      }
    }
  }
  return found;
}

}  // namespace wootz::pt2
