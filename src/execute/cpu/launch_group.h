#pragma once

#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "device/growing_block.h"
#include "os/interrupt.h"
#include "parallel/thread_pool.h"
#include "program/program.h"
#include "target/kernel_abi.h"

namespace wootz {

/// Independent launches that run as one job of a team, so that many small ones use every thread
/// and the threads meet only once. It keeps its memory for the next group.
class LaunchGroup {
 public:
  void clear() {
    members_.clear();
    buffers_.clear();
    scalars_.clear();
    scratch_bytes_ = 0;
  }

  /// Its buffers and scalars follow, in order.
  void add(const step::Launch& launch, KernelFunction kernel, int64_t tasks, int64_t grain,
           int64_t scratch_bytes, int64_t first_task = 0, int64_t flops_of_task = 0);
  void add_buffer(void* buffer) { buffers_.push_back(buffer); }
  void add_scalar(int64_t scalar) { scalars_.push_back(scalar); }

  /// Makes room for launches of that much scratch, which then cannot run out of memory.
  std::byte* reserve_scratch(int threads, int64_t bytes);
  /// The most that launches have asked for since the last time.
  int64_t take_scratch_demand() { return std::exchange(scratch_demand_, 0); }
  void free_scratch();

  /// Raises the fault from the earliest tasks of the earliest launch, if there is any. If
  /// `interrupt` says so, it leaves tasks undone and throws Interrupted.
  void run(ThreadTeam& team, InterruptScope* interrupt = nullptr);

 private:
  /// A list that does not write an entry which has the value already, so that workers keep their
  /// cached copies from one group to the next.
  template <class Entry>
  class QuietList {
   public:
    size_t size() const { return size_; }
    const Entry* data() const { return entries_.data(); }
    void clear() { size_ = 0; }
    void push_back(Entry entry) {
      if (size_ == entries_.size()) entries_.emplace_back();
      if (entries_[size_] != entry) entries_[size_] = entry;
      ++size_;
    }

   private:
    std::vector<Entry> entries_;
    size_t size_ = 0;
  };

  struct Member {
    const step::Launch* launch;
    KernelFunction kernel;
    int64_t first_task;
    int64_t tasks;
    int64_t grain;
    int64_t brief;  // so many tasks surely take little time
    size_t first_buffer;
    size_t first_scalar;
    /// Its part of a job of several launches.
    int64_t first_unit = 0;
    int64_t end_unit = 0;
  };

  /// Gives each member units in proportion to its work, and returns their number.
  int64_t assign_units();

  std::vector<Member> members_;
  QuietList<void*> buffers_;
  QuietList<int64_t> scalars_;
  int64_t scratch_bytes_ = 0;
  GrowingBlock scratch_;
  int64_t scratch_per_thread_ = 0;
  int64_t scratch_demand_ = 0;
  /// Apart, so that it stays in the workers' caches.
  alignas(kSharingDistance) std::atomic<bool> interrupted_ = false;
};

}  // namespace wootz
