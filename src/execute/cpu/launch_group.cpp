#include "execute/cpu/launch_group.h"

#include <algorithm>
#include <mutex>

#include "execute/cpu/math_table.h"
#include "os/host_info.h"
#include "program/fault.h"

namespace wootz {
namespace {

/// A launch far below its grain then counts for little, though never for nothing.
constexpr int64_t kUnitsPerGrain = 64;

/// Of the faults in a job, the one from the earliest part.
class FirstFault {
 public:
  void note(int64_t position, const step::Launch& launch, const KernelContext& context) {
    const std::lock_guard lock(mutex_);
    if (position > position_) return;
    position_ = position;
    launch_ = &launch;
    context_ = context;
  }

  void raise_if_any() const {
    if (launch_ == nullptr) return;
    raise_fault(*launch_, context_.fault - 1, context_.fault_value, context_.fault_limit);
  }

 private:
  std::mutex mutex_;
  int64_t position_ = INT64_MAX;
  const step::Launch* launch_ = nullptr;
  KernelContext context_;
};

/// Covers [begin, end) with calls `work(from, to)`, for as long as they return true. The pieces
/// start at twice `grain`, and grow until one takes a noticeable time.
template <class Work>
void in_brief_pieces(int64_t begin, int64_t end, int64_t grain, const Work& work) {
  constexpr std::chrono::milliseconds kBrief(10);
  constexpr int64_t kGrowth = 4;
  for (int64_t half = std::max<int64_t>(grain, 1); (end - begin) / 2 > half;) {
    const std::chrono::milliseconds start = coarse_time();
    if (!work(begin, begin + 2 * half)) return;
    begin += 2 * half;
    if (coarse_time() - start < kBrief) half *= kGrowth;
  }
  work(begin, end);
}

}  // namespace

void LaunchGroup::add(const step::Launch& launch, KernelFunction kernel, int64_t tasks,
                      int64_t grain, int64_t scratch_bytes, int64_t first_task,
                      int64_t flops_of_task) {
  // Neighbouring tasks of a matmul share work, and so should not start in small pieces.
  constexpr int64_t kFlopsOfATile = 100'000;
  constexpr int64_t kBriefFlops = 100'000'000;
  const int64_t brief =
      std::max(grain, flops_of_task < kFlopsOfATile ? 0 : kBriefFlops / flops_of_task);
  members_.push_back(
      {&launch, kernel, first_task, tasks, grain, brief, buffers_.size(), scalars_.size()});
  scratch_bytes_ = std::max(scratch_bytes_, scratch_bytes);
}

/// A thread finds its scratch at the same place in each launch, and on pages of its own.
std::byte* LaunchGroup::reserve_scratch(int threads, int64_t bytes) {
  if (bytes == 0) return nullptr;
  WOOTZ_ASSERT(bytes < INT64_MAX / 2 / kMaxThreads);
  const int64_t pitch =
      bytes <= scratch_per_thread_ ? scratch_per_thread_ : round_up_to_page(bytes);
  std::byte* scratch = scratch_.reserve(pitch * threads).data();
  scratch_per_thread_ = pitch;
  scratch_demand_ = std::max(scratch_demand_, bytes * threads);
  return scratch;
}

void LaunchGroup::free_scratch() {
  scratch_.clear();
  scratch_per_thread_ = 0;
}

int64_t LaunchGroup::assign_units() {
  constexpr int64_t kMost = INT64_MAX / 4 / kUnitsPerGrain;
  int64_t units = 0;
  for (Member& member : members_) {
    WOOTZ_ASSERT(member.tasks < kMost && units < INT64_MAX / 2);
    member.grain = std::clamp<int64_t>(member.grain, 1, kMost);
    member.first_unit = units;
    member.end_unit = units += (member.tasks * kUnitsPerGrain - 1) / member.grain + 1;
  }
  return units;
}

void LaunchGroup::run(ThreadTeam& team, InterruptScope* interrupt) {
  if (members_.empty()) return;
  FirstFault fault;
  // These closures hold values, so that a worker need not chase pointers into lines just written.
  const auto call = [buffers = buffers_.data(), scalars = scalars_.data(),
                     scratch = reserve_scratch(team.size(), scratch_bytes_),
                     pitch = scratch_per_thread_, interrupt, &interrupted = interrupted_,
                     &fault](const Member& member, int64_t begin, int64_t end, int thread,
                             int64_t position) {
    KernelContext context{.scratch = scratch == nullptr ? nullptr : scratch + thread * pitch,
                          .math = math_table()};
    in_brief_pieces(begin, end, interrupt != nullptr ? member.brief : end,
                    [&](int64_t from, int64_t to) {
                      if (interrupted.load(std::memory_order_relaxed)) return false;
                      if (thread == 0 && interrupt != nullptr && interrupt->should_stop()) {
                        interrupted.store(true, std::memory_order_relaxed);
                        return false;
                      }
                      member.kernel(buffers + member.first_buffer, scalars + member.first_scalar,
                                    member.first_task + from, member.first_task + to, &context);
                      return context.fault == 0;
                    });
    if (context.fault != 0) fault.note(position, *member.launch, context);
  };
  if (members_.size() == 1) {
    team.run(members_[0].tasks, members_[0].grain,
             [call, only = members_[0]](int64_t begin, int64_t end, int thread) {
               call(only, begin, end, thread, begin);
             });
  } else {
    const auto run_units = [call, members = std::span(members_)](int64_t begin, int64_t end,
                                                                 int thread) {
      auto member = std::ranges::upper_bound(members, begin, {}, &Member::end_unit);
      for (; member != members.end() && member->first_unit < end; ++member) {
        const auto task_at = [&](int64_t unit) {
          if (unit >= member->end_unit) return member->tasks;
          return (unit - member->first_unit) * member->grain / kUnitsPerGrain;
        };
        const int64_t from = std::max(begin, member->first_unit);
        if (task_at(from) < task_at(end)) call(*member, task_at(from), task_at(end), thread, from);
      }
    };
    team.run(assign_units(), kUnitsPerGrain, run_units);
  }
  if (interrupted_.load(std::memory_order_relaxed)) {
    interrupted_.store(false, std::memory_order_relaxed);
    throw Interrupted();
  }
  fault.raise_if_any();
}

}  // namespace wootz
