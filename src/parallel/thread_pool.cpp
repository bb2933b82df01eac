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
#include "parallel/crew.h"
#include "parallel/guest_threads.h"

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;
using std::memory_order_relaxed;

/// How long a worker spins for the next launch: within a run, and after it in case another follows.
constexpr auto kSpinInRun = 5ms;
constexpr auto kSpinAfterRun = 200us;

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
/// on loan number no more than the usable cores, or than the largest team that was asked for.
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
    capacity_ = std::max({capacity_.load(), threads, usable_core_count()});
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
    const int held = crew == nullptr ? 0 : crew->worker_count();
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
    crew.dismiss();
    for (const auto& worker : workers_) {
      if (worker->borrowed) continue;
      if (crew.worker_count() == count) {
        // It would otherwise go on spinning for launches in which it has no part.
        if (worker->crew.load() == &crew) worker->crew.store(nullptr);
        continue;
      }
      worker->borrowed = true;
      const int thread = crew.enlist(*worker);
      if (worker->crew.load() == &crew && worker->thread.load() == thread) continue;
      worker->thread.store(thread);
      worker->crew.store(&crew);
    }
    crew.in_use().store(true, memory_order_relaxed);
    borrowed_ += crew.worker_count();
    return &crew;
  }

  void take_back(Crew& crew) {
    for (int thread = 1; thread <= crew.worker_count(); ++thread)
      crew.worker(thread).borrowed = false;
    borrowed_ -= crew.worker_count();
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

  explicit GuestCrew(int threads) : crew_(threads) {
    while (crew_.worker_count() + 1 < threads) crew_.enlist(awake_);
  }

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
