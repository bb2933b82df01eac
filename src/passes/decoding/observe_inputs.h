// Measures what a model's weights are multiplied by, so that their rounding can suit it.
#pragma once

#include <span>
#include <vector>

#include "passes/decoding/quantize_weights.h"

namespace wootz {

class InputObserver {
 public:
  explicit InputObserver(const Graph& graph);

  /// It has one more input, a float64 vector to which each call adds its means and mean squares.
  const Graph& graph() const { return graph_; }
  int64_t sum_count() const { return sum_count_; }

  /// From that vector, after that many calls. Inputs that were not finite, or never varied, get
  /// none.
  InputProfiles profiles(std::span<const double> sums, int64_t calls) const;

 private:
  /// A left side, which several products may share.
  struct Observed {
    std::vector<ProductName> products;
    int64_t first_sum = 0;
    int64_t depth = 0;
  };

  Graph graph_;
  std::vector<Observed> observed_;
  int64_t sum_count_ = 0;
};

}  // namespace wootz
