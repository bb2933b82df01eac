#include "compiler/undo_log.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "graph/builder.h"
#include "graph/rewrite.h"
#include "nest/flops.h"
#include "nest/fusion_plan.h"

namespace wootz {
namespace {

/// A few tenths of a second on one core.
constexpr double kMostFlopsInCommit = 0x1p33;
constexpr double kFlopsPerByte = 8;

/// The most that the nest can cost. One pass over memory counts as nothing, so that an optimiser's
/// step stays in place however large it is.
double most_flops(const BoundNest& bound) {
  if (!bound.nest.anchor && !bound.nest.rows) return 0;
  return static_cast<double>(count_flops(bound.nest).bounds().max) +
         kFlopsPerByte * static_cast<double>(bound.bytes_moved.bounds().max);
}

/// The Scatters that lead, with nothing between them, from an input to its new value.
std::unordered_set<Value> partial_writes(const Graph& graph) {
  std::unordered_set<Value> writes;
  for (const auto& [input, value] : graph.mutations) {
    Values chain;
    Value link = value;
    for (; link->is<prim::Scatter>(); link = link->operands[0]) chain.push_back(link);
    if (link == graph.inputs[input].value) writes.insert(chain.begin(), chain.end());
  }
  return writes;
}

/// Whether the kernel that makes the updates might read the tensor that it writes them to.
bool updates_read_base(Value scatter) {
  Values pending{scatter->operands[1]};
  std::unordered_set<Value> seen;
  while (!pending.empty()) {
    Value value = pending.back();
    pending.pop_back();
    if (value == scatter->operands[0]) return true;
    if (!seen.insert(value).second || has_template(value) || value->is_step()) continue;
    pending.insert(pending.end(), value->operands.begin(), value->operands.end());
  }
  return false;
}

bool varies_along(Value value, int axis) {
  if (const auto* iota = value->as<prim::Iota>()) return iota->expression.uses_variable(axis);
  if (const auto* view = value->as<prim::View>()) {
    return std::ranges::any_of(view->position,
                               [&](const Sym& at) { return at.uses_variable(axis); });
  }
  return !value->is<prim::Full>();
}

/// A copy in which each axis that only repeats has size 1.
Value without_repeats(GraphBuilder& b, Value value) {
  Shape shape = value->shape;
  Index position = coordinates(shape);
  for (int d = 0; d < value->rank(); ++d) {
    if (varies_along(value, d)) continue;
    shape[d] = 1;
    position[d] = 0;
  }
  return b.materialize(b.view(value, shape, position));
}

Graph restoring_graph(Value scatter, const Values& kept, int symbol_count) {
  GraphBuilder b;
  b.set_origin(scatter->origin);
  Values operands{b.input("tensor", scatter->dtype, scatter->shape)};
  for (Value value : kept) {
    operands.push_back(b.broadcast(b.input("kept", value->dtype, value->shape), kept[0]->shape));
  }
  const prim::Scatter put_back{scatter->as<prim::Scatter>()->addressing};
  Value restored = b.add(put_back, operands, scatter->dtype, scatter->shape);
  b.graph().mutations = {{0, restored}};
  b.graph().symbol_count = symbol_count;
  return b.finish();
}

class Logger {
 public:
  UndoLog run(const Graph& graph, const std::unordered_set<Value>& writes, int last_logged) {
    Values copies;
    for (const auto& node : graph.nodes) {
      b_.set_origin(node->origin);
      Values operands = operands_in(copies, *node);
      const bool is_write = writes.contains(node.get());
      if (is_write && updates_read_base(node.get())) operands[1] = b_.materialize(operands[1]);
      copies.push_back(is_write && node->id <= last_logged
                           ? add_logged(*node, operands, graph.symbol_count)
                           : b_.add(node->primitive, operands, node->dtype, node->shape));
    }
    Graph& result = log_.graph = b_.finish();
    result.symbol_count = graph.symbol_count;
    for (const auto& [name, value] : graph.inputs)
      result.inputs.push_back({name, copies[value->id]});
    for (const auto& [name, value] : graph.outputs)
      result.outputs.push_back({name, copies[value->id]});
    for (const auto& [input, value] : graph.mutations)
      result.mutations.push_back({input, copies[value->id]});
    for (const auto& [scatter, entry] : log_.entries) {
      for (Value value : entry.kept) result.outputs.push_back({"kept", value});
    }
    remove_dead_nodes(result);
    return std::move(log_);
  }

 private:
  Value add_logged(const Node& scatter, Values operands, int symbol_count) {
    const prim::Addressing& addressing = scatter.as<prim::Scatter>()->addressing;
    const Shape& part = operands[1]->shape;
    Values kept_indices;
    for (Value& index : std::span(operands).subspan(2)) {
      Value& kept = kept_indices_[index];
      if (kept == nullptr) kept = without_repeats(b_, index);
      kept_indices.push_back(kept);
      index = b_.broadcast(kept, part);
    }
    Values kept{kept_indices.empty()
                    ? b_.materialize(b_.view(operands[0], part, addressing.position))
                    : b_.gather(operands[0], {operands.begin() + 2, operands.end()}, addressing)};
    kept.insert(kept.end(), kept_indices.begin(), kept_indices.end());
    Value copy = b_.add(scatter.primitive, operands, scatter.dtype, scatter.shape);
    log_.entries.emplace(copy, UndoLog::Entry{kept, restoring_graph(copy, kept, symbol_count)});
    return copy;
  }

  GraphBuilder b_;
  UndoLog log_;
  std::unordered_map<Value, Value> kept_indices_;  // the layers of a model share theirs
};

}  // namespace

int last_node_before_commit(const Graph& graph, std::span<const std::vector<BoundNest>> nests) {
  double flops = 0;
  for (int id = static_cast<int>(graph.nodes.size()) - 1; id >= 0; --id) {
    if (graph.nodes[id]->is<prim::Check>() || graph.nodes[id]->is_step()) return id;
    for (const BoundNest& bound : nests[id]) {
      flops += most_flops(bound);
      if (!bound.faults.empty() || flops > kMostFlopsInCommit) return id;
    }
  }
  return -1;
}

std::optional<UndoLog> log_partial_writes(const Graph& graph, const FusionOptions& options) {
  const std::unordered_set<Value> writes = partial_writes(graph);
  if (writes.empty() || !options.in_place) return std::nullopt;
  const int last = last_node_before_commit(graph, fuse(graph, options));
  return Logger().run(graph, writes, last);
}

}  // namespace wootz
