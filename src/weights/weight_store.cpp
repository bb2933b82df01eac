#include "weights/weight_store.h"

namespace wootz {

std::shared_ptr<WeightStore> WeightStore::of_process() {
  static const std::shared_ptr<WeightStore> kStore = std::make_shared<WeightStore>();
  return kStore;
}

std::shared_ptr<Storage> WeightStore::find(const Digest& recipe) const {
  const std::lock_guard lock(mutex_);
  const auto found = weights_.find(recipe);
  return found != weights_.end() ? found->second.lock() : nullptr;
}

void WeightStore::add(const std::map<Digest, std::shared_ptr<Storage>>& weights) {
  const std::lock_guard lock(mutex_);
  std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
  weights_.insert(weights.begin(), weights.end());
}

}  // namespace wootz
