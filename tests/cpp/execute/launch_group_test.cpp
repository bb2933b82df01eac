#include "execute/cpu/launch_group.h"

#include <array>
#include <latch>
#include <random>

#include "buffer_testing.h"
#include "execute/executable.h"
#include "execute/programs.h"

namespace wootz {
namespace {

TEST(LaunchGroup, RunsEachTaskOfEachLaunchOnce) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](int most_bits) {
      return static_cast<int64_t>(random() % (1U << random() % most_bits));
    };
    Program program{.target = Target::host(), .kernels = {test_kernel()}};
    std::vector<Buffer> inputs;
    for (int i = 0, count = 2 + static_cast<int>(pick(8)); i < count; ++i) {
      const int64_t tasks = pick(11);
      program.inputs.push_back(integer_spec("x", {tasks}, /*mutated=*/true));
      program.steps.push_back(joined(launch(kIncrement, {input(i)}, tasks)));
      std::get<step::Launch>(program.steps.back().action).grain = pick(14);
      inputs.push_back(Buffer::zeros(DType::Int64, {tasks}));
    }
    Executable(std::move(program)).run(inputs, {}, {.threads = 1 + static_cast<int>(seed % 4)});
    for (const Buffer& x : inputs) {
      ASSERT_EQ(integers_of(x), Integers(x.num_elements(), 1)) << "seed " << seed;
    }
  }
}

TEST(LaunchGroup, LaunchesTooSmallToShareRunSideBySide) {
  const KernelFunction meet = [](void* const* buffers, const int64_t*, int64_t, int64_t,
                                 KernelContext*) {
    static_cast<std::latch*>(buffers[0])->arrive_and_wait();
  };
  std::latch meeting(2);
  const step::Launch launch;
  LaunchGroup group;
  for (int i = 0; i < 2; ++i) {
    group.add(launch, meet, /*tasks=*/1, /*grain=*/1, /*scratch_bytes=*/0);
    group.add_buffer(&meeting);
  }
  ThreadTeam team(2);
  group.run(team);
  EXPECT_TRUE(meeting.try_wait());
}

TEST(LaunchGroup, TheEarliestLaunchsFaultWins) {
  const Sym n = 5000;
  const auto gather = [&](int i, int64_t limit) {
    return joined(launch(kGather, {output(i), input(0), input(0)}, n, limit));
  };
  const Executable executable(
      {.target = Target::host(),
       .inputs = {integer_spec("index", {n})},
       .outputs = std::vector(3, integer_spec("out", {n})),
       .kernels = {test_kernel()},
       .steps = {allocate(output(0), n), allocate(output(1), n), allocate(output(2), n),
                 gather(0, 5000), gather(1, 4999), gather(2, 1)}});
  for (const int threads : {1, 2, 4}) {
    std::array<Buffer, 3> outputs;
    EXPECT_TRUE(raises(ErrorKind::Index, "index 4999 is out of range for size 4999", [&] {
      executable.run(std::array{counting({5000})}, outputs, {.threads = threads});
    }));
  }
}

}  // namespace
}  // namespace wootz
