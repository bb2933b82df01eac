// What the passes share: a pass copies a graph node by node, and may replace any node on the way.
#pragma once

#include <functional>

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

/// Appends `graph` to `b` through `rule`, with its outputs and mutations. Inputs of `b` stand for
/// its own, so that the caller can add others.
void copy_into(GraphBuilder& b, const Graph& graph, const Values& inputs, const Rule& rule);

/// Drops the nodes that no output, mutation or effect depends on. Inputs stay.
void remove_dead_nodes(Graph& graph);

/// Applies `pass` to the graph and to each graph nested in it.
Graph for_all_graphs(const Graph& graph, const std::function<Graph(const Graph&)>& pass);

/// The node's operands in another graph, given each node's copy there.
Values operands_in(const Values& copies, const Node& node);

/// `old` on other operands. Views are composed, and may vanish.
Value copy_node(GraphBuilder& b, Value old, const Values& operands);

}  // namespace wootz
