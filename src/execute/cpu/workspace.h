// The memory that one run of a Program on the CPU works in. It is kept for later runs of any
// Program, for as long as retention.h says.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "device/growing_block.h"
#include "device/retention.h"
#include "execute/cpu/launch_group.h"
#include "execute/run_state.h"
#include "program/program.h"

namespace wootz {

struct Workspace : RunState {
  /// Takes the sizes and the weights of the Program that runs next.
  void fit(const Program& program);

  /// The memory of an arena segment, whose contents are lost if it grows.
  std::span<std::byte> reserve_segment(int segment, int64_t bytes);
  /// Stands in for a caller's tensor that the kernels cannot use as it is, until the run ends.
  std::span<std::byte> reserve_stand_in(int64_t bytes);

  std::span<std::byte>& region(Region region) {
    return regions[static_cast<size_t>(region.kind)][region.index];
  }

  /// Ends a run, after which the memory may be given back.
  void finish_run() noexcept;
  void free_memory() noexcept;

  std::array<std::vector<std::span<std::byte>>, 4> regions;  // for each Region::Kind
  // Whether each tensor has a stand-in that must be copied back.
  std::vector<bool> copies_input_back;
  std::vector<bool> copies_output_back;
  std::vector<const Steps*> undo;  // of the undo points that the run has passed
  int64_t result_bytes = 0;        // of the outputs that it has made
  Retention retention{Device::cpu()};
  LaunchGroup launches;

 private:
  template <class Visit>
  void for_each_block(const Visit& visit);

  std::deque<GrowingBlock> segments_;
  std::deque<GrowingBlock> stand_ins_;
  size_t stand_ins_in_use_ = 0;
};

/// As many Workspaces as there have been runs at once. It takes no lock, so a forked child can use
/// it, and a thread tends to get the one that it had before, which no other core has touched.
class WorkspacePool final : public WorkspaceOwner {
  struct Entry;

 public:
  /// The sole use of a Workspace.
  class Lease {
   public:
    explicit Lease(const Program& program);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Workspace& workspace() const { return entry_->workspace; }

   private:
    void take_from(WorkspacePool& pool);

    Entry* entry_ = nullptr;
    std::unique_ptr<Entry> spare_;  // if the pool is full
  };

  /// The one that all Programs share, so that a process holds the largest arena and not their sum.
  static WorkspacePool& of_process();

  bool review_workspaces() override;
  void empty_workspaces() override;

 private:
  struct alignas(kSharingDistance) Entry {
    bool try_lease() {
      return !leased.load(std::memory_order_relaxed) &&
             !leased.exchange(true, std::memory_order_acquire);
    }
    void end_lease() { leased.store(false, std::memory_order_release); }

    std::atomic<bool> leased = true;
    Workspace workspace;
  };

  /// Returns whether any was in use, and so passed over.
  bool for_each_idle(const std::function<void(Workspace&)>& visit);

  /// Filled from the front, and never emptied.
  std::array<std::atomic<Entry*>, 1024> slots_{};
};

}  // namespace wootz
