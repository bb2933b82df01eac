#include "import/onnx/node_order.h"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace wootz::onnx {
namespace {

std::vector<Text> names_read(const Node& node) {
  std::vector<Text> names = node.inputs;
  for (const Attribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    for (const Text name : free_names(*attribute.graph)) names.push_back(name);
  }
  return names;
}

}  // namespace

Text place_of(const Node& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

std::string describe(const Node& node) { return format("{} '{}'", node.op, place_of(node)); }

std::vector<Text> free_names(const Graph& graph) {
  std::unordered_set<Text> seen{""};
  for (const ValueInfo& input : graph.inputs) seen.insert(input.name);
  for (const StoredTensor& tensor : graph.initializers) seen.insert(tensor.name);
  for (const Node& node : graph.nodes) seen.insert(node.outputs.begin(), node.outputs.end());
  std::vector<Text> names;
  const auto note = [&](Text name) {
    if (seen.insert(name).second) names.push_back(name);
  };
  for (const Node& node : graph.nodes) {
    for (const Text name : names_read(node)) note(name);
  }
  for (const ValueInfo& output : graph.outputs) note(output.name);
  return names;
}

std::vector<const Node*> needed_nodes(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes;
  std::unordered_map<Text, size_t> writers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Text name : nodes[i].outputs) {
      if (name.empty() || writers.emplace(name, i).second) continue;
      fail(ErrorKind::Value, "both {} and {} give '{}'", describe(nodes[writers[name]]),
           describe(nodes[i]), name);
    }
  }

  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<std::vector<size_t>> sources(nodes.size());
  std::vector<size_t> needed;
  std::vector<bool> is_needed(nodes.size());
  const auto need = [&](Text name) -> std::optional<size_t> {
    const auto found = writers.find(name);
    if (found == writers.end()) return std::nullopt;
    if (!is_needed[found->second]) needed.push_back(found->second);
    is_needed[found->second] = true;
    return found->second;
  };
  for (const ValueInfo& output : graph.outputs) need(output.name);
  std::vector<size_t> waits(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t next = 0; next < needed.size(); ++next) {
    const size_t node = needed[next];
    for (const Text name : names_read(nodes[node])) {
      const std::optional<size_t> writer = need(name);
      if (!writer) continue;
      readers[*writer].push_back(node);
      sources[node].push_back(*writer);
    }
    if ((waits[node] = sources[node].size()) == 0) ready.push(node);
  }

  std::vector<const Node*> order;
  while (!ready.empty()) {
    const size_t node = ready.top();
    ready.pop();
    order.push_back(&nodes[node]);
    for (const size_t reader : readers[node]) {
      if (--waits[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() == needed.size()) return order;
  // Going back through nodes that still wait ends in a cycle.
  const auto is_waiting = [&](size_t node) { return waits[node] > 0; };
  size_t node = *std::ranges::find_if(needed, is_waiting);
  for (std::unordered_set<size_t> passed; passed.insert(node).second;)
    node = *std::ranges::find_if(sources[node], is_waiting);
  fail(ErrorKind::Value, "the graph has a cycle through {}", describe(nodes[node]));
}

}  // namespace wootz::onnx
