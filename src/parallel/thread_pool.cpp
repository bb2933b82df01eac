#include "parallel/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "os/fork.h"
#include "os/host_info.h"
#include "os/threads.h"
#include "parallel/guest_threads.h"

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;
using std::memory_order_acq_rel, std::memory_order_acquire, std::memory_order_relaxed,
    std::memory_order_release;

/// How long a worker spins for the next launch: within a run, and after it in case another follows.
constexpr auto kSpinInRun = 5ms;
constexpr auto kSpinAfterRun = 200us;
/// Spins between offers of the core to other threads, about 10 us.
constexpr int kSpinsPerYield = 512;
/// Tasks are claimed in units, of which there are few enough to pack two counts in a word.
constexpr int64_t kMostUnits = int64_t{1} << 30;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

struct Units {
  uint32_t begin = 0;
  uint32_t end = 0;

  uint32_t size() const { return end - begin; }
};

/// The units that one thread starts on. Aligned so that claims on different shares do not contend.
struct alignas(kSharingDistance) Share {
  std::atomic<uint64_t> unclaimed{0};

  void assign(Units units) {
    unclaimed.store(units.begin | uint64_t{units.end} << 32, memory_order_release);
  }

  /// Takes half of what is left: the owner from the front, a thief from the back. `grain` is read
  /// only once there is something to claim, and a stale value costs nothing but balance.
  Units claim(bool from_front, const std::atomic<uint32_t>& grain) {
    uint64_t word = unclaimed.load(memory_order_acquire);
    while (true) {
      const Units left{static_cast<uint32_t>(word), static_cast<uint32_t>(word >> 32)};
      if (left.size() == 0) return {};
      const bool splits = left.size() / 2 >= grain.load(memory_order_relaxed);
      const uint32_t count = splits ? (left.size() + 1) / 2 : left.size();
      const uint64_t rest = from_front ? word + count : word - (uint64_t{count} << 32);
      if (unclaimed.compare_exchange_weak(word, rest, memory_order_acq_rel, memory_order_acquire)) {
        return from_front ? Units{left.begin, left.begin + count}
                          : Units{left.end - count, left.end};
      }
    }
  }
};

struct alignas(kSharingDistance) Worker {
  /// Where it serves: a crew, which is never freed, and its thread number there.
  std::atomic<Crew*> crew{nullptr};
  std::atomic<int> thread{0};
  std::atomic<uint32_t> asleep{0};
  bool borrowed = false;  // guarded by the pool's mutex

  void wake() {
    if (asleep.load() != 0 && asleep.exchange(0) != 0) futex_wake_all(asleep);
  }
};

}  // namespace

/// The state of one team's launches.
///
/// A worker may be late by any number of launches, or even hold a crew that has passed to another
/// team. That is safe because it reads a launch only after claiming a part of it, which keeps the
/// launch from ending, and because a thread number is held by one worker at a time.
class Crew {
 public:
  explicit Crew(int size) : shares_(size), seats_(size) {}

  int size() const { return static_cast<int>(shares_.size()); }
  std::vector<Worker*>& workers() { return workers_; }
  std::atomic<bool>& in_use() { return in_use_; }
  uint32_t launch_number() const { return launch_number_.load(); }

  void launch(int64_t tasks, int64_t grain, const void* work, ThreadTeam::Function function) {
    const int64_t unit = (tasks - 1) / kMostUnits + 1;
    const int64_t units = (tasks - 1) / unit + 1;
    const int64_t unit_grain = (std::max<int64_t>(grain, 1) - 1) / unit + 1;
    const auto threads = static_cast<int>(
        std::clamp<int64_t>(units / unit_grain, 1, static_cast<int64_t>(workers_.size()) + 1));
    function_ = function;
    work_ = work;
    tasks_ = tasks;
    unit_ = unit;
    grain_.store(static_cast<uint32_t>(unit_grain), memory_order_relaxed);
    threads_.store(threads, memory_order_relaxed);
    for (int thread = 0; thread < threads; ++thread) {
      shares_[thread].assign({static_cast<uint32_t>(units * thread / threads),
                              static_cast<uint32_t>(units * (thread + 1) / threads)});
    }
    launch_number_.fetch_add(1);
    for (int thread = 1; thread < threads; ++thread) workers_[thread - 1]->wake();

    expected_from_workers_ += static_cast<uint32_t>(units) - run_claims(0);
    for (int spins = 1; done_by_workers_.load(memory_order_acquire) != expected_from_workers_;
         ++spins) {
      relax();
      // The worker that holds the last chunk may be waiting for this very core.
      if (spins % kSpinsPerYield == 0) std::this_thread::yield();
    }
  }

  void help(int thread) {
    if (thread >= threads_.load(memory_order_relaxed) ||
        seats_[thread].taken.exchange(true, memory_order_acquire)) {
      return;
    }
    const uint32_t done = run_claims(thread);
    seats_[thread].taken.store(false, memory_order_release);
    if (done > 0) done_by_workers_.fetch_add(done, memory_order_release);
  }

 private:
  struct alignas(kSharingDistance) Seat {
    std::atomic<bool> taken{false};
  };

  /// Runs its own share and then helps with the others. Returns the number of units run.
  uint32_t run_claims(int thread) {
    const int threads = threads_.load(memory_order_relaxed);
    uint32_t done = 0;
    for (int i = 0; i < threads; ++i) {
      Share& share = shares_[(thread + i) % threads];
      while (true) {
        const Units units = share.claim(i == 0, grain_);
        if (units.size() == 0) break;
        function_(work_, units.begin * unit_, std::min(units.end * unit_, tasks_), thread);
        done += units.size();
      }
    }
    return done;
  }

  // What a worker needs to start on a launch arrives in one cache line.
  alignas(kSharingDistance) std::atomic<uint32_t> launch_number_{0};
  std::atomic<int> threads_{0};
  std::atomic<uint32_t> grain_{1};
  std::atomic<bool> in_use_{false};
  ThreadTeam::Function function_ = nullptr;
  const void* work_ = nullptr;
  int64_t tasks_ = 0;
  int64_t unit_ = 1;

  alignas(kSharingDistance) std::vector<Share> shares_;
  std::vector<Seat> seats_;
  std::vector<Worker*> workers_;

  // Both counts run on from launch to launch, and wrap together.
  alignas(kSharingDistance) std::atomic<uint32_t> done_by_workers_{0};
  uint32_t expected_from_workers_ = 0;
};

namespace {

[[noreturn]] void serve(Worker& worker) {
  Crew* last_crew = nullptr;
  uint32_t last_launch = 0;
  const auto has_news = [&] {
    Crew* crew = worker.crew.load();
    return crew != nullptr && (crew != last_crew || crew->launch_number() != last_launch);
  };
  while (true) {
    Clock::time_point idle_since;
    for (int spins = 1; !has_news(); ++spins) {
      relax();
      if (spins % kSpinsPerYield != 0) continue;
      if (spins == kSpinsPerYield) idle_since = Clock::now();
      Crew* crew = worker.crew.load();
      const bool in_run = crew != nullptr && crew->in_use().load(memory_order_relaxed);
      if (Clock::now() - idle_since < (in_run ? kSpinInRun : kSpinAfterRun)) {
        std::this_thread::yield();
        continue;
      }
      // Either the launcher sees the flag or this thread sees the launch.
      worker.asleep.store(1);
      if (!has_news()) futex_wait(worker.asleep, 1);
      worker.asleep.store(0);
      spins = 0;
    }
    last_crew = worker.crew.load();
    if (last_crew == nullptr) continue;
    last_launch = last_crew->launch_number();
    last_crew->help(worker.thread.load(memory_order_relaxed));
  }
}

}  // namespace

/// Lends workers to teams, and starts them as they are needed. The teams' callers and the workers
/// on loan number no more than the usable CPUs, or than the largest team that was asked for.
class WorkerPool {
 public:
  /// A forked child has none of the threads, so it starts a pool of its own.
  static WorkerPool& instance() {
    static WorkerPool* pool = [] {
      run_in_forked_children([] { pool = new WorkerPool(pool); });
      return new WorkerPool(nullptr);
    }();
    return *pool;
  }

  void enter(int threads) {
    teams_.fetch_add(1, memory_order_relaxed);
    if (threads <= capacity_.load(memory_order_relaxed)) return;
    const std::lock_guard lock(mutex_);
    capacity_ = std::max({capacity_.load(), threads, usable_cpu_count()});
  }

  void leave(Crew* crew) {
    teams_.fetch_sub(1, memory_order_relaxed);
    if (crew == nullptr) return;
    const std::lock_guard lock(mutex_);
    take_back(*crew);
  }

  /// Brings a team's crew, which is null if it has no workers, nearer to its share. Locks nothing
  /// if there is nothing to change, so callers do not queue here on a busy machine.
  void adjust(Crew*& crew, int threads) {
    const int held = crew == nullptr ? 0 : static_cast<int>(crew->workers().size());
    if (workers_due(threads, held) == held) return;
    const std::lock_guard lock(mutex_);
    const int count = workers_due(threads, held);
    if (crew != nullptr) take_back(*std::exchange(crew, nullptr));
    crew = lend(threads, count);
  }

 private:
  explicit WorkerPool(WorkerPool* parents) : parents_(parents) {}

  int workers_due(int threads, int held) const {
    const int capacity = capacity_.load(memory_order_relaxed);
    const int teams = teams_.load(memory_order_relaxed);
    const int share = (capacity - 1) / teams + 1;
    const int unused = capacity - teams - borrowed_.load(memory_order_relaxed);
    return std::min({threads - 1, share - 1, held + std::max(unused, 0)});
  }

  Crew* lend(int threads, int count) {
    while (std::ssize(workers_) - borrowed_ < count && add_worker()) {
    }
    if (count == 0 || borrowed_ == std::ssize(workers_)) return nullptr;
    Crew& crew = idle_crew(threads);
    crew.workers().clear();
    for (const auto& worker : workers_) {
      if (worker->borrowed) continue;
      if (std::ssize(crew.workers()) == count) {
        // It would otherwise go on spinning for launches in which it has no part.
        if (worker->crew.load() == &crew) worker->crew.store(nullptr);
        continue;
      }
      worker->borrowed = true;
      crew.workers().push_back(worker.get());
      const auto thread = static_cast<int>(crew.workers().size());
      if (worker->crew.load() == &crew && worker->thread.load() == thread) continue;
      worker->thread.store(thread);
      worker->crew.store(&crew);
    }
    crew.in_use().store(true, memory_order_relaxed);
    borrowed_ += static_cast<int>(crew.workers().size());
    return &crew;
  }

  void take_back(Crew& crew) {
    for (Worker* worker : crew.workers()) worker->borrowed = false;
    borrowed_ -= static_cast<int>(crew.workers().size());
    crew.in_use().store(false, memory_order_relaxed);
  }

  /// A process that may start no more threads carries on with those that it has.
  bool add_worker() {
    workers_.push_back(std::make_unique<Worker>());
    if (start_background_thread("wootz-worker", [&worker = *workers_.back()] { serve(worker); })) {
      return true;
    }
    workers_.pop_back();
    capacity_ = static_cast<int>(workers_.size()) + 1;
    return false;
  }

  /// A crew serves one team size for good, so a late worker's thread number is always in range.
  Crew& idle_crew(int threads) {
    for (const auto& crew : crews_) {
      if (crew->size() == threads && !crew->in_use().load(memory_order_relaxed)) return *crew;
    }
    return *crews_.emplace_back(std::make_unique<Crew>(threads));
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<std::unique_ptr<Crew>> crews_;
  std::atomic<int> teams_ = 0;
  // These two change only under the mutex.
  std::atomic<int> capacity_ = 1;
  std::atomic<int> borrowed_ = 0;
  [[maybe_unused]] WorkerPool* parents_;  // abandoned, and kept only so as not to count as a leak
};

namespace {

/// A crew whose workers are another library's threads. They serve for the life of one team.
class GuestCrew {
 public:
  /// Null unless the calling thread has guests, and they are free.
  static Crew* borrow(int threads) {
    if (source == nullptr || (current != nullptr && current->crew_.in_use().load())) return nullptr;
    if (current == nullptr || current->crew_.size() != threads)
      current = std::make_unique<GuestCrew>(threads);
    current->crew_.in_use().store(true);
    current->arrivals_.store(0);
    source->start(serve, current.get(), threads);
    return &current->crew_;
  }

  static void give_back() {
    current->crew_.in_use().store(false);
    source->join();
  }

  explicit GuestCrew(int threads) : crew_(threads) { crew_.workers().assign(threads - 1, &awake_); }

  static inline thread_local const GuestThreads* source = nullptr;

 private:
  static void serve(void* erased) {
    auto& self = *static_cast<GuestCrew*>(erased);
    const int thread = self.arrivals_.fetch_add(1) + 1;
    const DefaultFloatMode float_mode;
    uint32_t last_launch = self.crew_.launch_number() - 1;
    for (uint32_t spins = 1; self.crew_.in_use().load(memory_order_relaxed); ++spins) {
      if (const uint32_t launch = self.crew_.launch_number(); launch != last_launch) {
        last_launch = launch;
        self.crew_.help(thread);
      }
      relax();
      if (spins % kSpinsPerYield == 0) std::this_thread::yield();
    }
  }

  static inline thread_local std::unique_ptr<GuestCrew> current;
  Crew crew_;
  Worker awake_;  // stands for each guest, since none of them sleeps
  std::atomic<int> arrivals_{0};
};

}  // namespace

UsingGuestThreads::UsingGuestThreads(const GuestThreads* guests)
    : outer_(std::exchange(GuestCrew::source, guests)) {}

UsingGuestThreads::~UsingGuestThreads() { GuestCrew::source = outer_; }

void ThreadTeam::share(int64_t tasks, int64_t grain, const void* work, Function function) {
  const int threads = std::min(threads_, kMaxThreads);
  if (pool_ == nullptr && crew_ == nullptr) {
    crew_ = GuestCrew::borrow(threads);
    if (crew_ == nullptr) {
      pool_ = &WorkerPool::instance();
      pool_->enter(threads);
    }
  }
  // A team that a fork has carried into the child leaves the parent's pool alone.
  if (pool_ == &WorkerPool::instance()) pool_->adjust(crew_, threads);
  if (crew_ == nullptr) {
    function(work, 0, tasks, 0);
  } else {
    crew_->launch(tasks, grain, work, function);
  }
}

void ThreadTeam::disband() {
  if (pool_ == nullptr) GuestCrew::give_back();
  if (pool_ == &WorkerPool::instance()) pool_->leave(crew_);
}

}  // namespace wootz
