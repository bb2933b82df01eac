// How the threads of one team divide a launch. No thread's part in that grows faster than the
// logarithm of their number, unless the others are slow to come.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "parallel/thread_pool.h"

namespace wootz {

/// Spins between offers of the core to other threads, about 10 us.
inline constexpr int kSpinsPerYield = 512;

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

struct alignas(kSharingDistance) Worker {
  /// Where it serves: a crew, which is never freed, and its thread number there.
  std::atomic<Crew*> crew{nullptr};
  std::atomic<int> thread{0};
  std::atomic<uint32_t> asleep{0};
  bool borrowed = false;  // guarded by the pool's mutex
};

/// The state of one team's launches. The caller is thread 0.
///
/// A worker may be late by any number of launches, or even hold a crew that has passed to another
/// team. That is safe because it reads a launch's work only after claiming a part of it, which
/// keeps the launch from ending, and because a thread number is held by one worker at a time.
class Crew {
 public:
  explicit Crew(int size);

  int size() const { return static_cast<int>(shares_.size()); }
  int worker_count() const { return worker_count_; }
  Worker& worker(int thread) const { return *workers_[thread].load(); }
  /// Gives the worker's thread number.
  int enlist(Worker& worker);
  void dismiss() { worker_count_ = 0; }
  std::atomic<bool>& in_use() { return in_use_; }
  uint32_t launch_number() const { return launch_.load().number; }

  void launch(int64_t tasks, int64_t grain, const void* work, ThreadTeam::Function function);
  void help(int thread);

 private:
  /// Tasks are claimed in units, of which there are few enough for 16 bits.
  struct alignas(uint64_t) Launch {
    uint32_t number = 0;
    uint16_t threads = 0;
    uint16_t units = 0;
  };
  struct alignas(uint64_t) Units {
    uint32_t launch = 0;
    uint16_t begin = 0;
    uint16_t end = 0;
  };
  /// The units that one thread starts on. Whoever first claims from it in a launch fills it.
  struct alignas(kSharingDistance) Share {
    std::atomic<Units> unclaimed;
  };
  struct alignas(kSharingDistance) Seat {
    std::atomic<bool> taken{false};
  };
  /// It runs on from launch to launch, and wraps as `expected_from_workers_` does.
  struct alignas(kSharingDistance) Tally {
    std::atomic<uint32_t> done{0};
  };

  Units claim(Launch launch, int owner, bool from_front);
  /// Runs what is left of a share, and returns the number of units.
  uint32_t drain(Launch launch, int owner, int thread);
  void wake_followers(Launch launch, int thread) const;
  bool have_workers_finished() const;

  // What a worker needs to start on a launch arrives in one cache line.
  alignas(kSharingDistance) std::atomic<Launch> launch_;
  std::atomic<uint32_t> grain_{1};
  std::atomic<bool> in_use_{false};
  ThreadTeam::Function function_ = nullptr;
  const void* work_ = nullptr;
  int64_t tasks_ = 0;
  int64_t unit_ = 1;

  alignas(kSharingDistance) std::vector<Share> shares_;
  std::vector<Seat> seats_;
  std::vector<Tally> tallies_;
  std::vector<std::atomic<Worker*>> workers_;

  alignas(kSharingDistance) int worker_count_ = 0;
  uint32_t expected_from_workers_ = 0;
};

}  // namespace wootz
