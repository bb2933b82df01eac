#pragma once

#include <map>
#include <memory>

#include "os/fork.h"
#include "weights/digest.h"

namespace wootz {

/// Prepared weights, by their recipes. It keeps none alive: a weight is found for as long as some
/// Program holds it. Any thread may use it.
class WeightStore {
 public:
  /// For graphs that are compiled one by one, with nothing to tell whose they are.
  static std::shared_ptr<WeightStore> of_process();

  /// Null if it has none.
  std::shared_ptr<Storage> find(const Digest& recipe) const;
  void add(const std::map<Digest, std::shared_ptr<Storage>>& weights);

 private:
  mutable ForkSafeMutex mutex_;
  std::map<Digest, std::weak_ptr<Storage>> weights_;
};

}  // namespace wootz
