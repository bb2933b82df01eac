// Passes that read as "this graph becomes that one":
//
//     Value x = nullptr;
//     const auto itself = [&](GraphBuilder&, const Copies& copy) { return copy(x); };
//     const Matcher negated_twice = pointwise(Neg, {pointwise(Neg, {any(x)})});
//     return substitute(graph, {{.from = negated_twice, .to = itself}});
#pragma once

#include <functional>
#include <vector>

#include "graph/analysis.h"
#include "graph/pattern.h"
#include "graph/rewrite.h"

namespace wootz {

struct Substitution {
  /// It captures nodes of the graph being read.
  match::Matcher from;
  /// It builds on their copies.
  std::function<Value(GraphBuilder& b, const Copies& copy)> to;
};

/// Replaces each node by the first substitution that matches it.
Graph substitute(const Graph& graph, const std::vector<Substitution>& substitutions);

/// Patterns that depend on the rest of a graph. They refer to this object.
class GraphFacts {
 public:
  explicit GraphFacts(const Graph& graph)
      : users_(count_users(graph)), constant_(find_constants(graph)) {}

  /// Nothing else reads the value, so it goes when its reader does.
  match::Matcher used_once(match::Matcher pattern) const;
  /// The same on every call, though perhaps broadcast to a size that is not.
  match::Matcher constant(Value& captured) const;
  /// A constant that differs only along its last axis, as a linear layer's bias does.
  match::Matcher column_constant(Value& captured) const;

 private:
  std::vector<int> users_;
  std::vector<bool> constant_;
};

}  // namespace wootz
