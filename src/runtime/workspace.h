// The memory that one run of a Program on the CPU works in. It is kept for later runs.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/growing_block.h"
#include "runtime/launch_group.h"
#include "runtime/program.h"
#include "runtime/run_state.h"

namespace wootz {

struct Workspace : RunState {
  /// Stands in for a caller's tensor that the kernels cannot use as it is.
  struct Staging {
    GrowingBlock block;
    bool copy_back = false;
  };

  explicit Workspace(const Program& program);

  std::span<std::byte>& region(Region region) {
    return regions[static_cast<size_t>(region.kind)][region.index];
  }

  std::array<std::vector<std::span<std::byte>>, 4> regions;  // for each Region::Kind
  std::vector<GrowingBlock> segments;
  std::vector<Staging> staged_inputs;
  std::vector<Staging> staged_outputs;
  LaunchGroup launches;
};

/// As many Workspaces as there have been runs at once. It takes no lock, so a forked child can use
/// it, and a thread tends to get the one that it had before, which no other core has touched.
class WorkspacePool {
  struct Entry;

 public:
  /// The sole use of a Workspace.
  class Lease {
   public:
    Lease(WorkspacePool& pool, const Program& program);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Workspace& workspace() const { return entry_->workspace; }

   private:
    Entry* entry_ = nullptr;
    std::unique_ptr<Entry> spare_;  // if the pool is full
  };

  WorkspacePool() = default;
  WorkspacePool(const WorkspacePool&) = delete;
  WorkspacePool& operator=(const WorkspacePool&) = delete;
  ~WorkspacePool();

 private:
  struct alignas(kSharingDistance) Entry {
    explicit Entry(const Program& program) : workspace(program) {}

    std::atomic<bool> leased = true;
    Workspace workspace;
  };

  /// Filled from the front, and never emptied.
  std::array<std::atomic<Entry*>, 1024> slots_{};
};

}  // namespace wootz
