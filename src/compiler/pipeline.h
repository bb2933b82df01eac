// The optimisations in their order, and the means to leave any out.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/precision.h"
#include "compiler/dump.h"
#include "graph/graph.h"
#include "nest/fusion.h"
#include "passes/split_constants.h"
#include "target/target.h"
#include "weights/model_weights.h"

namespace wootz {

/// The optimisations that are no graph passes.
struct Switches : FusionOptions {
  bool fold_constants = true;
  bool join_launches = true;
  bool narrow_indices = true;
};

class Pipeline {
 public:
  /// An unknown name is an error that lists the known ones.
  explicit Pipeline(std::vector<std::string> disabled);

  /// Every target can run the result, and they share its weights. It suits those of `target`'s
  /// kind.
  SplitGraph optimize(const Graph& graph, const Precision& precision, const Target& target,
                      ModelWeights& weights, Dump& dump) const;
  /// The passes that depend on the target itself, and change no weight. Nothing if none is for it.
  std::optional<Graph> adapt(const Graph& graph, const Precision& precision,
                             const Target& target) const;

  Switches switches() const;

 private:
  std::vector<std::string> disabled_;
};

}  // namespace wootz
