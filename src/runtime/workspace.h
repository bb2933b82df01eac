// The memory that one run of a Program works in. It is kept for later runs.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/host_call.h"
#include "runtime/program.h"

namespace wootz {

/// Host memory that grows to the largest size asked of it.
class GrowingBlock {
 public:
  GrowingBlock() = default;
  GrowingBlock(const GrowingBlock&) = delete;
  GrowingBlock& operator=(const GrowingBlock&) = delete;
  ~GrowingBlock() { clear(); }

  /// The contents are lost when it grows.
  std::span<std::byte> reserve(int64_t bytes) {
    if (bytes < 0 || bytes > block_.capacity || block_.capacity == 0) grow(bytes);
    return {block_.memory.host, static_cast<size_t>(bytes)};
  }

 private:
  void grow(int64_t bytes);
  void clear();

  Block block_;
};

struct Workspace {
  /// Stands in for a caller's tensor that the kernels cannot use as it is.
  struct Staging {
    GrowingBlock block;
    bool copy_back = false;
  };
  struct OutputState {
    bool provided = false;
    bool allocated = false;
  };
  struct PendingCall {
    int ticket;
    HostCallWait wait;
  };

  explicit Workspace(const Program& program);

  std::span<std::byte>& region(Region region) {
    return regions[static_cast<size_t>(region.kind)][region.index];
  }

  std::vector<int64_t> symbols;
  std::array<std::vector<std::span<std::byte>>, 4> regions;  // for each Region::Kind
  std::vector<GrowingBlock> segments;
  std::vector<Staging> staged_inputs;
  std::vector<Staging> staged_outputs;
  std::vector<OutputState> outputs;
  std::vector<PendingCall> pending_calls;
  GrowingBlock scratch;
  int64_t scratch_per_thread = 0;
  // The arguments of the current launch.
  std::vector<void*> buffers;
  std::vector<int64_t> scalars;
};

/// Idle Workspaces. It takes no lock, so a forked child can use it.
class WorkspacePool {
 public:
  WorkspacePool() = default;
  WorkspacePool(const WorkspacePool&) = delete;
  WorkspacePool& operator=(const WorkspacePool&) = delete;
  ~WorkspacePool();

  std::unique_ptr<Workspace> take(const Program& program);
  void put_back(std::unique_ptr<Workspace> workspace) noexcept;

 private:
  std::array<std::atomic<Workspace*>, 256> slots_{};
};

}  // namespace wootz
