#include "execute/cpu/workspace.h"

#include <utility>

#include "device/storage.h"

namespace wootz {
namespace {

template <class Visit>
void for_each_block(Workspace& workspace, const Visit& visit) {
  for (GrowingBlock& segment : workspace.segments) visit(segment);
  for (Workspace::Staging& staging : workspace.staged_inputs) visit(staging.block);
  for (Workspace::Staging& staging : workspace.staged_outputs) visit(staging.block);
}

}  // namespace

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

void Workspace::finish_run() noexcept {
  undo.clear();
  int64_t bytes = std::exchange(result_bytes, 0) + launches.take_scratch_demand();
  for_each_block(*this, [&](GrowingBlock& block) { bytes += block.take_demand(); });
  if (retention.note_call(bytes)) free_memory();
}

void Workspace::free_memory() noexcept {
  for_each_block(*this, [](GrowingBlock& block) { block.clear(); });
  launches.free_scratch();
}

WorkspacePool::~WorkspacePool() {
  for (std::atomic<Entry*>& slot : slots_) delete slot.load();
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

WorkspacePool::Lease::Lease(WorkspacePool& pool, const Program& program) {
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

WorkspacePool::Lease::~Lease() {
  entry_->workspace.finish_run();
  entry_->end_lease();
}

}  // namespace wootz
