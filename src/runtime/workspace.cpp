#include "runtime/workspace.h"

#include "runtime/storage.h"

namespace wootz {

Workspace::Workspace(const Program& program)
    : RunState(program),
      segments(program.segment_count),
      staged_inputs(program.inputs.size()),
      staged_outputs(program.outputs.size()) {
  const auto of_kind = [&](Region::Kind kind) -> auto& {
    return regions[static_cast<size_t>(kind)];
  };
  of_kind(Region::Kind::Input).resize(program.inputs.size());
  of_kind(Region::Kind::Output).resize(program.outputs.size());
  of_kind(Region::Kind::Arena).resize(program.segment_count);
  for (const Buffer& weight : program.weights) {
    of_kind(Region::Kind::Weight).push_back(span_from_first_element(weight));
  }
}

WorkspacePool::~WorkspacePool() {
  for (std::atomic<Entry*>& slot : slots_) delete slot.load();
}

WorkspacePool::Lease::Lease(WorkspacePool& pool, const Program& program) {
  static thread_local size_t last_slot = 0;
  const auto try_lease = [&](Entry* entry) {
    entry_ = entry;
    return entry != nullptr && !entry->leased.load(std::memory_order_relaxed) &&
           !entry->leased.exchange(true, std::memory_order_acquire);
  };
  if (try_lease(pool.slots_[last_slot].load(std::memory_order_acquire))) return;
  size_t slot = 0;
  for (; slot < pool.slots_.size() && pool.slots_[slot].load() != nullptr; ++slot) {
    if (!try_lease(pool.slots_[slot].load())) continue;
    last_slot = slot;
    return;
  }
  spare_ = std::make_unique<Entry>(program);
  entry_ = spare_.get();
  for (; slot < pool.slots_.size(); ++slot) {
    Entry* empty = nullptr;
    if (!pool.slots_[slot].compare_exchange_strong(empty, entry_)) continue;
    entry_ = spare_.release();
    last_slot = slot;
    return;
  }
}

WorkspacePool::Lease::~Lease() { entry_->leased.store(false, std::memory_order_release); }

}  // namespace wootz
