#include "execute/cpu/workspace.h"

#include <utility>

#include "device/storage.h"

namespace wootz {

void Workspace::fit(const Program& program) {
  RunState::fit(program);
  copies_input_back.resize(program.inputs.size());
  copies_output_back.resize(program.outputs.size());
  const auto of_kind = [&](Region::Kind kind) -> auto& {
    return regions[static_cast<size_t>(kind)];
  };
  for (auto& spans : regions) spans.clear();
  of_kind(Region::Kind::Input).resize(program.inputs.size());
  of_kind(Region::Kind::Output).resize(program.outputs.size());
  of_kind(Region::Kind::Arena).resize(program.segment_count);
  for (const Buffer& weight : program.weights) {
    of_kind(Region::Kind::Weight).push_back(span_from_first_element(weight));
  }
}

std::span<std::byte> Workspace::reserve_segment(int segment, int64_t bytes) {
  while (std::ssize(segments_) <= segment) segments_.emplace_back();
  return segments_[segment].reserve(bytes);
}

std::span<std::byte> Workspace::reserve_stand_in(int64_t bytes) {
  if (stand_ins_in_use_ == stand_ins_.size()) stand_ins_.emplace_back();
  return stand_ins_[stand_ins_in_use_++].reserve(bytes);
}

template <class Visit>
void Workspace::for_each_block(const Visit& visit) {
  for (GrowingBlock& block : segments_) visit(block);
  for (GrowingBlock& block : stand_ins_) visit(block);
}

void Workspace::finish_run() noexcept {
  undo.clear();
  stand_ins_in_use_ = 0;
  int64_t bytes = std::exchange(result_bytes, 0) + launches.take_scratch_demand();
  for_each_block([&](GrowingBlock& block) { bytes += block.take_demand(); });
  if (retention.note_call(bytes)) free_memory();
}

void Workspace::free_memory() noexcept {
  for_each_block([](GrowingBlock& block) { block.clear(); });
  launches.free_scratch();
}

WorkspacePool& WorkspacePool::of_process() {
  // It is never destroyed, since other threads may still run models while the process exits.
  static const auto* const kPool = [] {
    auto* pool = new std::shared_ptr(std::make_shared<WorkspacePool>());
    register_workspaces(*pool, Device::cpu());
    return pool;
  }();
  return **kPool;
}

bool WorkspacePool::for_each_idle(const std::function<void(Workspace&)>& visit) {
  bool any_in_use = false;
  for (const std::atomic<Entry*>& slot : slots_) {
    Entry* const entry = slot.load();
    if (entry == nullptr) break;
    if (entry->try_lease()) {
      visit(entry->workspace);
      entry->end_lease();
    } else {
      any_in_use = true;
    }
  }
  return any_in_use;
}

bool WorkspacePool::review_workspaces() {
  bool any_large = false;
  const bool any_in_use = for_each_idle([&](Workspace& workspace) {
    if (workspace.retention.review()) workspace.free_memory();
    any_large |= workspace.retention.is_large();
  });
  return any_large || any_in_use;
}

void WorkspacePool::empty_workspaces() {
  for_each_idle([](Workspace& workspace) {
    workspace.retention.forget();
    workspace.free_memory();
  });
}

WorkspacePool::Lease::Lease(const Program& program) {
  take_from(of_process());
  try {
    entry_->workspace.fit(program);
  } catch (...) {
    entry_->end_lease();
    throw;
  }
}

void WorkspacePool::Lease::take_from(WorkspacePool& pool) {
  static thread_local size_t last_slot = 0;
  const auto try_lease = [&](Entry* entry) {
    entry_ = entry;
    return entry != nullptr && entry->try_lease();
  };
  if (try_lease(pool.slots_[last_slot].load(std::memory_order_acquire))) return;
  size_t slot = 0;
  for (; slot < pool.slots_.size() && pool.slots_[slot].load() != nullptr; ++slot) {
    if (!try_lease(pool.slots_[slot].load())) continue;
    last_slot = slot;
    return;
  }
  spare_ = std::make_unique<Entry>();
  entry_ = spare_.get();
  for (; slot < pool.slots_.size(); ++slot) {
    Entry* empty = nullptr;
    if (!pool.slots_[slot].compare_exchange_strong(empty, entry_)) continue;
    entry_ = spare_.release();
    last_slot = slot;
    return;
  }
}

WorkspacePool::Lease::~Lease() {
  entry_->workspace.finish_run();
  entry_->end_lease();
}

}  // namespace wootz
