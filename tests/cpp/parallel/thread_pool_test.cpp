#include "parallel/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <latch>
#include <random>
#include <thread>

#include "buffer_testing.h"
#include "odd_float_mode.h"
#include "os/host_info.h"
#include "parallel/guest_threads.h"
#include "parallel/parallel.h"

namespace wootz {
namespace {

/// Plain counters, so that a missing ordering shows under ThreadSanitizer.
bool covers_each_task_once(unsigned seed, unsigned most_threads = 5, unsigned most_tasks = 3000) {
  std::mt19937 random(seed);
  const int threads = 1 + static_cast<int>(random() % most_threads);
  ThreadTeam team(threads);
  for (int launch = 0; launch < 20; ++launch) {
    const auto tasks = static_cast<int64_t>(random() % most_tasks);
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

TEST(ThreadTeam, ManyThreadsAndManyTasks) {
  // In a child, since the pool keeps the room that a large team has made.
  if (!kCanForkWithThreads) GTEST_SKIP();
  EXPECT_TRUE(holds_in_forked_child([] {
    constexpr int kThreads = 40;
    for (int round = 0; round < 2; ++round) {
      std::latch meeting(kThreads);
      parallel_for(kThreads, kThreads, [&](int64_t) { meeting.arrive_and_wait(); });
      std::this_thread::sleep_for(std::chrono::milliseconds(20));  // so that all must be woken
    }
    for (unsigned seed = 0; seed < 12; ++seed) {
      if (!covers_each_task_once(seed, kThreads, seed % 2 == 0 ? 3000 : 300'000)) return false;
    }
    return true;
  }));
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

/// How many of the pool's workers the kernel has in this state, such as 'S' for asleep.
int workers_that_are(char state) {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    int id = 0;
    std::string name;
    char actual = 0;
    std::ifstream(task.path() / "stat") >> id >> name >> actual;
    if (name == "(wootz-worker)" && actual == state) ++count;
  }
  return count;
}

TEST(ThreadTeam, IdleWorkersSleepAndWakeAndAForkedChildGetsItsOwn) {
  EXPECT_TRUE(three_threads_meet());
  for (int looks = 0; looks < 10000 && workers_that_are('R') > 0; ++looks) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  EXPECT_EQ(workers_that_are('R'), 0);
  EXPECT_GE(workers_that_are('S'), 2);
  EXPECT_TRUE(three_threads_meet());
  if (kCanForkWithThreads) EXPECT_TRUE(holds_in_forked_child(three_threads_meet));
}

/// In how many pieces a team runs a launch: one, if it has no workers.
int pieces_of_a_launch(ThreadTeam& team) {
  std::atomic<int> pieces = 0;
  team.run(1000, 1, [&](int64_t, int64_t, int) { ++pieces; });
  return pieces;
}

TEST(ThreadTeam, GivesUpItsWorkersWhileOtherCallersFillTheMachine) {
  ThreadTeam team(2);
  EXPECT_GT(pieces_of_a_launch(team), 1);
  {
    std::vector<std::unique_ptr<ThreadTeam>> others;
    while (std::ssize(others) < usable_core_count() + 8) {
      pieces_of_a_launch(*others.emplace_back(std::make_unique<ThreadTeam>(2)));
    }
    EXPECT_EQ(pieces_of_a_launch(team), 1);
  }
  EXPECT_GT(pieces_of_a_launch(team), 1);
}

TEST(ThreadTeam, ALaterTeamGetsItsShareOfTheWorkers) {
  ThreadTeam first(4);  // which makes room for four threads, however few CPUs there are
  ThreadTeam second(2);
  for (int round = 0; round < 2; ++round) {
    EXPECT_GT(pieces_of_a_launch(first), 1);
    EXPECT_TRUE(pieces_of_a_launch(second) > 1 || round == 0);
  }
}

TEST(ThreadTeam, EveryThreadHasTheDefaultFloatModeAndTheCallerGetsItsOwnBack) {
  const OddFloatMode mode;
  std::latch meeting(3);
  std::atomic<int> in_default_mode = 0;
  EXPECT_TRUE(raises(ErrorKind::Value, "stop", [&] {
    parallel_for(3, 3, [&](int64_t) {
      meeting.arrive_and_wait();
      if (!OddFloatMode::rounds_up() && !OddFloatMode::flushes()) ++in_default_mode;
      fail(ErrorKind::Value, "stop");
    });
  }));
  EXPECT_EQ(in_default_mode, 3);
  EXPECT_TRUE(mode.is_in_force());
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
