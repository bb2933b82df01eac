// The graph passes in their order, and the switches that leave optimisations out.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/precision.h"
#include "compiler/dump.h"
#include "graph/graph.h"
#include "loops/fusion.h"
#include "passes/split_constants.h"

namespace wootz {

class Pipeline {
 public:
  /// An unknown name is an error that lists the known ones.
  explicit Pipeline(std::vector<std::string> disabled);

  /// The result does not depend on the target, so all targets share it and its weights.
  SplitGraph optimize(Graph graph, const Precision& precision, Dump& dump) const;
  FusionOptions fusion_options() const;
  bool enabled(std::string_view name) const;

 private:
  std::vector<std::string> disabled_;
};

}  // namespace wootz
