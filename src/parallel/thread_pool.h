// The process's worker threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "parallel/float_mode.h"

namespace wootz {

/// Two cache lines, since CPUs fetch them in pairs.
inline constexpr size_t kSharingDistance = 128;

class Crew;
class WorkerPool;

/// Up to `threads` threads, the caller among them, for a series of launches.
///
/// A launch that is worth sharing borrows workers that no other team has. The teams divide the
/// usable cores evenly, so once there are as many teams as cores, each caller works alone.
/// The workers spin between launches, and sleep soon after the last.
/// A launch never waits for a worker to wake: whatever is unclaimed, the caller runs. So that no
/// result depends on who ran what, the caller has the workers' floating-point mode meanwhile.
class ThreadTeam {
 public:
  explicit ThreadTeam(int threads) : threads_(threads) {}
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;
  ~ThreadTeam() {
    if (pool_ != nullptr || crew_ != nullptr) disband();
  }

  int size() const { return threads_; }

  /// Covers [0, tasks) with calls `work(begin, end, thread)`, which must not throw. `thread` is
  /// below the team's size, and no two calls run under the same number at once. A range is shorter
  /// than `grain` only if `tasks` is. Allocates nothing once the workers exist.
  template <class Work>
  void run(int64_t tasks, int64_t grain, const Work& work) {
    if (tasks <= 0) return;
    if (threads_ <= 1 || tasks < 2 || tasks / 2 < grain) {
      work(int64_t{0}, tasks, 0);
      return;
    }
    share(tasks, grain, &work, [](const void* erased, int64_t begin, int64_t end, int thread) {
      (*static_cast<const Work*>(erased))(begin, end, thread);
    });
  }

  using Function = void (*)(const void* work, int64_t begin, int64_t end, int thread);

 private:
  void share(int64_t tasks, int64_t grain, const void* work, Function function);
  void disband();

  int threads_;
  WorkerPool* pool_ = nullptr;  // that counts this team, unless its crew is of guests
  Crew* crew_ = nullptr;
  DefaultFloatMode float_mode_;
};

}  // namespace wootz
