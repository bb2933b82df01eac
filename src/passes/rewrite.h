// What the passes share: a pass copies a graph node by node, and may replace any node on the way.
#pragma once

#include <functional>
#include <vector>

#include "graph/builder.h"

namespace wootz {

/// `old` is a node of the graph being read, and `operands` are its operands in the new one.
/// Returns the replacement, or null to copy the node as it is.
using Rule = std::function<Value(GraphBuilder& b, Value old, const Values& operands)>;

/// Applies `rule` to each node, and drops those that end up unused. Subgraphs are left alone: see
/// `for_all_graphs`.
Graph rewrite(const Graph& graph, const Rule& rule);

/// The copies of the nodes that a rewrite has passed.
class Copies {
 public:
  Value operator()(Value old) const { return copies_.at(old->id); }
  Values operands_of(Value old) const;
  void push_back(Value copy) { copies_.push_back(copy); }

 private:
  Values copies_;
};

/// As `rewrite`, for a rule that replaces more than one node, and so needs other copies.
using WideRule = std::function<Value(GraphBuilder& b, Value old, const Copies& copy)>;
Graph rewrite_widely(const Graph& graph, const WideRule& rule);

/// Drops the nodes that no output, mutation or effect depends on. Inputs stay.
void remove_dead_nodes(Graph& graph);

/// Applies `pass` to the graph and to each graph nested in it.
Graph for_all_graphs(const Graph& graph, const std::function<Graph(const Graph&)>& pass);

/// The node's operands in another graph, given each node's copy there.
Values operands_in(const Values& copies, const Node& node);

/// `old` on other operands. Views are composed, and may vanish.
Value copy_node(GraphBuilder& b, Value old, const Values& operands);

/// For each node, how many nodes, outputs and mutations read it.
std::vector<int> count_users(const Graph& graph);

bool has_symbols(const std::vector<Sym>& expressions);

/// For each node, whether it is the same on every call. Inputs are not, unless they are marked.
std::vector<bool> find_constants(const Graph& graph, const std::vector<bool>& constant_inputs = {});

/// Whether all elements along `axis` are plainly the same.
bool repeats_along(Value value, int axis);

/// Whether the elements plainly differ only along `axis`.
bool varies_only_along(Value value, int axis);
/// The elements of such a value along that axis.
Value vector_along(GraphBuilder& b, Value value, int axis);
/// The way back: `vector` along `axis` of `shape`, repeated along the others.
Value spread_along(GraphBuilder& b, Value vector, const Shape& shape, int axis);

/// The same value, stored with `axis` innermost.
Value with_innermost(GraphBuilder& b, Value x, int axis);

/// The first slice along each axis for which `shrink` holds; `broadcast` restores the rest.
Value first_slices(GraphBuilder& b, Value value, const std::function<bool(int axis)>& shrink);

}  // namespace wootz
