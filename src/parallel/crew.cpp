#include "parallel/crew.h"

#include <algorithm>
#include <thread>

#include "os/host_info.h"
#include "os/threads.h"
#include "os/topology.h"

namespace wootz {
namespace {

using std::memory_order_acq_rel, std::memory_order_acquire, std::memory_order_relaxed,
    std::memory_order_release;

constexpr int64_t kMostUnits = UINT16_MAX;
static_assert(kMaxThreads <= UINT16_MAX);

}  // namespace

Crew::Crew(int size)
    : shares_(size), seats_(size), tallies_((size - 1) / kMostNeighbours + 1), workers_(size) {
  if (tallies_.size() > 1) current_neighbourhood();  // so that no worker has to read the topology
}

int Crew::enlist(Worker& worker) {
  workers_[++worker_count_].store(&worker, memory_order_release);
  return worker_count_;
}

void Crew::launch(int64_t tasks, int64_t grain, const void* work, ThreadTeam::Function function) {
  const int64_t unit = (tasks - 1) / kMostUnits + 1;
  const int64_t units = tasks / unit;  // the last also takes what is left over
  const int64_t unit_grain = std::min((std::max<int64_t>(grain, 1) - 1) / unit + 1, units);
  const Launch launch{
      launch_.load(memory_order_relaxed).number + 1,
      static_cast<uint16_t>(std::min<int64_t>(units / unit_grain, worker_count_ + 1)),
      static_cast<uint16_t>(units)};
  // A share that has long gone unused must not seem filled when its launch's number comes again.
  if (launch.number % (uint32_t{1} << 30) == 0) {
    for (Share& share : shares_) share.unclaimed.store({.launch = launch.number - 1});
  }
  function_ = function;
  work_ = work;
  tasks_ = tasks;
  unit_ = unit;
  grain_.store(static_cast<uint32_t>(unit_grain), memory_order_relaxed);
  launch_.store(launch);
  wake_followers(launch, 0);

  expected_from_workers_ += launch.units;
  for (int owner = 0; owner < launch.threads && !have_workers_finished(); ++owner) {
    expected_from_workers_ -= drain(launch, owner, 0);
  }
  for (int spins = 1; !have_workers_finished(); ++spins) {
    relax();
    // The worker that holds the last chunk may be waiting for this very core.
    if (spins % kSpinsPerYield == 0) std::this_thread::yield();
  }
}

/// It takes its own share, and then from the threads 1, 2, 4 and so on further on.
void Crew::help(int thread) {
  const Launch launch = launch_.load();
  if (thread >= launch.threads) return;
  wake_followers(launch, thread);
  if (seats_[thread].taken.exchange(true, memory_order_acquire)) return;
  // Neighbours share a tally, so that its cache line stays near.
  Tally& tally = tallies_[tallies_.size() == 1 ? 0 : current_neighbourhood() % tallies_.size()];
  for (int distance = 0; distance < launch.threads; distance = std::max(2 * distance, 1)) {
    const uint32_t done = drain(launch, (thread + distance) % launch.threads, thread);
    if (done > 0) tally.done.fetch_add(done, memory_order_release);
  }
  seats_[thread].taken.store(false, memory_order_release);
}

/// Takes half of what is left: the owner from the front, a thief from the back.
Crew::Units Crew::claim(Launch launch, int owner, bool from_front) {
  std::atomic<Units>& unclaimed = shares_[owner].unclaimed;
  Units seen = unclaimed.load(memory_order_acquire);
  while (true) {
    Units left = seen;
    if (seen.launch != launch.number) {
      // The share is of an earlier launch, unless this one is over.
      if (launch_.load(memory_order_acquire).number != launch.number) return {};
      left = {launch.number, static_cast<uint16_t>(launch.units * owner / launch.threads),
              static_cast<uint16_t>(launch.units * (owner + 1) / launch.threads)};
    }
    const uint32_t size = left.end - left.begin;
    if (size == 0) return {};
    const uint32_t count = size / 2 >= grain_.load(memory_order_relaxed) ? (size + 1) / 2 : size;
    Units taken = left;
    if (from_front) {
      taken.end = left.begin += count;
    } else {
      taken.begin = left.end -= count;
    }
    if (unclaimed.compare_exchange_weak(seen, left, memory_order_acq_rel, memory_order_acquire))
      return taken;
  }
}

uint32_t Crew::drain(Launch launch, int owner, int thread) {
  uint32_t done = 0;
  while (true) {
    const Units units = claim(launch, owner, owner == thread);
    if (units.begin == units.end) return done;
    function_(work_, units.begin * unit_, units.end == launch.units ? tasks_ : units.end * unit_,
              thread);
    done += units.end - units.begin;
  }
}

/// Each thread wakes two more. Either it sees their flags, or they see the launch.
void Crew::wake_followers(Launch launch, int thread) const {
  for (int next = 2 * thread + 1; next <= 2 * thread + 2 && next < launch.threads; ++next) {
    std::atomic<uint32_t>& asleep = worker(next).asleep;
    if (asleep.load() != 0 && asleep.exchange(0) != 0) futex_wake_all(asleep);
  }
}

bool Crew::have_workers_finished() const {
  uint32_t done = 0;
  for (const Tally& tally : tallies_) done += tally.done.load(memory_order_acquire);
  return done == expected_from_workers_;
}

}  // namespace wootz
