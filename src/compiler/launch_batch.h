// Finds neighbouring launches that do not depend on each other, so that the threads take them as
// one job: the parts of a concatenation, or an optimiser's step over a list of parameters.
#pragma once

#include <map>
#include <utility>

#include "nest/fusion.h"
#include "program/program.h"

namespace wootz {

/// The last launches of a list of steps, as far as they may run together.
class LaunchBatch {
 public:
  explicit LaunchBatch(Steps& steps) : steps_(steps) {}

  /// Appends the launch of `bound`, and joins it to the batch if it can. Each slot of the arena
  /// must still be a region of its own.
  void add(step::Launch launch, const BoundNest& bound);
  /// Adds the allocation of an output before the batch, which so stays whole.
  void add(step::Allocate allocate);

 private:
  bool is_open() const { return end_ == steps_.size() && !accesses_.empty(); }

  Steps& steps_;
  size_t begin_ = 0;
  size_t end_ = 0;
  /// For each region that the batch uses, the value that it writes there, or null.
  std::map<std::pair<Region::Kind, int>, Value> accesses_;
};

}  // namespace wootz
