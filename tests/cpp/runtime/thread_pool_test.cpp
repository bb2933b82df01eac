#include "runtime/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <latch>
#include <random>
#include <thread>

#include "buffer_testing.h"
#include "runtime/guest_threads.h"
#include "runtime/parallel.h"

namespace wootz {
namespace {

/// Plain counters, so that a missing ordering shows under ThreadSanitizer.
bool covers_each_task_once(unsigned seed) {
  std::mt19937 random(seed);
  const int threads = 1 + static_cast<int>(random() % 5);
  ThreadTeam team(threads);
  for (int launch = 0; launch < 20; ++launch) {
    const auto tasks = static_cast<int64_t>(random() % 3000);
    const auto grain = static_cast<int64_t>(1 + random() % 40);
    Integers runs(tasks);
    Integers shortest(threads, tasks);
    team.run(tasks, grain, [&](int64_t begin, int64_t end, int thread) {
      shortest.at(thread) = std::min(shortest.at(thread), end - begin);
      for (int64_t i = begin; i < end; ++i) ++runs[i];
    });
    if (runs != Integers(tasks, 1) || std::ranges::min(shortest) < std::min(grain, tasks)) {
      return false;
    }
  }
  return true;
}

TEST(ThreadTeam, WorksWithGuestsInsteadOfThePool) {
  static std::vector<std::jthread> guests;
  const GuestThreads source{[](void (*serve)(void*), void* data, unsigned threads) {
                              while (guests.size() + 1 < threads) guests.emplace_back(serve, data);
                            },
                            [] { guests.clear(); }};
  const UsingGuestThreads using_guests(&source);
  for (unsigned seed = 0; seed < 50; ++seed) EXPECT_TRUE(covers_each_task_once(seed)) << seed;

  std::latch both(2);
  std::vector<std::thread::id> ran_on(2);
  {
    ThreadTeam team(2);
    team.run(2, 1, [&](int64_t, int64_t, int thread) {
      ran_on.at(thread) = std::this_thread::get_id();
      both.arrive_and_wait();
    });
    EXPECT_EQ(ran_on, (std::vector{std::this_thread::get_id(), guests.at(0).get_id()}));
  }
  EXPECT_TRUE(guests.empty());
}

TEST(ThreadTeam, ConcurrentTeamsCoverEachTaskOnce) {
  std::vector<std::jthread> callers;
  for (unsigned caller = 0; caller < 3; ++caller) {
    callers.emplace_back([caller] {
      for (unsigned seed = caller * 300; seed < (caller + 1) * 300; ++seed) {
        ASSERT_TRUE(covers_each_task_once(seed)) << "seed " << seed;
      }
    });
  }
}

TEST(ThreadTeam, CountsPast32Bits) {
  constexpr int64_t kTasks = (int64_t{1} << 40) + 3;
  std::atomic<int64_t> total = 0;
  ThreadTeam(3).run(kTasks, 1, [&](int64_t begin, int64_t end, int) { total += end - begin; });
  EXPECT_EQ(total, kTasks);
}

/// Returns only if three threads are in the launch at once.
bool three_threads_meet() {
  std::latch meeting(3);
  parallel_for(3, 3, [&](int64_t) { meeting.arrive_and_wait(); });
  return true;
}

TEST(ThreadTeam, SleepingWorkersWakeAndAForkedChildGetsItsOwn) {
  EXPECT_TRUE(three_threads_meet());
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_TRUE(three_threads_meet());
  if (kCanForkWithThreads) EXPECT_TRUE(holds_in_forked_child(three_threads_meet));
}

TEST(ParallelFor, NestsAndThrowsTheEarliestError) {
  std::atomic<int64_t> sum = 0;
  parallel_for(10, 3, [&](int64_t i) { parallel_for(10, 3, [&](int64_t j) { sum += i * j; }); });
  EXPECT_EQ(sum, 45 * 45);
  EXPECT_TRUE(raises(ErrorKind::Value, "job 4", [] {
    parallel_for(100, 3, [](int64_t i) {
      if (i >= 4) fail(ErrorKind::Value, "job {}", i);
    });
  }));
}

}  // namespace
}  // namespace wootz
