// The graph passes in their order, and the switches that leave optimisations out.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/precision.h"
#include "compiler/dump.h"
#include "graph/graph.h"
#include "nest/fusion.h"
#include "passes/split_constants.h"
#include "target/target.h"

namespace wootz {

class Pipeline {
 public:
  /// An unknown name is an error that lists the known ones.
  explicit Pipeline(std::vector<std::string> disabled);

  /// Every target can run the result, and they share its weights. It suits those of `target`'s
  /// kind.
  SplitGraph optimize(Graph graph, const Precision& precision, const Target& target,
                      Dump& dump) const;
  /// The passes that depend on the target itself, and change no weight. Nothing if none is for it.
  std::optional<Graph> adapt(const Graph& graph, const Precision& precision,
                             const Target& target) const;

  FusionOptions fusion_options() const;
  bool enabled(std::string_view name) const;

 private:
  std::vector<std::string> disabled_;
};

}  // namespace wootz
