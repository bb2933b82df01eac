// A graph has complex inputs and outputs as reals with a last axis of two parts. Its callers see
// the same bytes as complex.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "program/program.h"

namespace wootz {

class ComplexInterface {
 public:
  explicit ComplexInterface(const Graph& graph)
      : inputs_(graph.complex_inputs), outputs_(graph.complex_outputs) {}

  /// For an input that has become a weight. Later ones move down.
  void remove_input(int input);
  /// Turns the specs of the graph's tensors into those of the caller's.
  void describe(std::span<TensorSpec> inputs, std::span<TensorSpec> outputs) const;

 private:
  std::vector<int> inputs_;
  std::vector<int> outputs_;
};

}  // namespace wootz
