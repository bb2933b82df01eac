#include "runtime/workspace.h"

#include <utility>

#include "runtime/storage.h"

namespace wootz {

void GrowingBlock::grow(int64_t bytes) {
  clear();
  block_ = Device::cpu().allocator().allocate(bytes, /*pinned=*/false);
}

// An outgrown block is of no use to the cache: its size will not be asked for again.
void GrowingBlock::clear() {
  if (block_.capacity > 0) Device::cpu().allocator().discard(std::exchange(block_, {}));
}

Workspace::Workspace(const Program& program)
    : symbols(program.symbol_count),
      segments(program.segment_count),
      staged_inputs(program.inputs.size()),
      staged_outputs(program.outputs.size()),
      outputs(program.outputs.size()) {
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
  for (std::atomic<Workspace*>& slot : slots_) delete slot.load();
}

std::unique_ptr<Workspace> WorkspacePool::take(const Program& program) {
  for (std::atomic<Workspace*>& slot : slots_) {
    if (slot.load(std::memory_order_relaxed) == nullptr) continue;
    if (Workspace* idle = slot.exchange(nullptr)) return std::unique_ptr<Workspace>(idle);
  }
  return std::make_unique<Workspace>(program);
}

void WorkspacePool::put_back(std::unique_ptr<Workspace> workspace) noexcept {
  Workspace* idle = workspace.release();
  for (std::atomic<Workspace*>& slot : slots_) {
    Workspace* empty = nullptr;
    if (slot.load(std::memory_order_relaxed) == nullptr &&
        slot.compare_exchange_strong(empty, idle)) {
      return;
    }
  }
  delete idle;
}

}  // namespace wootz
