#include <sched.h>

#include <filesystem>
#include <fstream>

#include "buffer_testing.h"
#include "os/host_info.h"
#include "os/topology.h"

namespace wootz {
namespace {

class SystemFiles : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = std::filesystem::path(root_) / name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }
  CgroupLimits limits() const { return read_cgroup_limits(root_ + "/membership", root_); }
  const std::string& root() const { return root_; }

 private:
  std::string root_ = testing::TempDir() + "wootz-XXXXXX";
};

TEST_F(SystemFiles, CgroupVersionTwoTakesTheTightestAncestor) {
  write("membership", "0::/pod/container");
  write("pod/container/cpu.max", "max 100000");
  write("pod/container/memory.max", "max");
  EXPECT_FALSE(limits().cpus || limits().memory_bytes);
  write("pod/cpu.max", "250000 100000");
  write("pod/memory.max", "2000");
  write("memory.max", "1000");
  EXPECT_EQ(limits().cpus, 2.5);
  EXPECT_EQ(limits().memory_bytes, 1000);
}

TEST_F(SystemFiles, CgroupVersionOneIsFoundAtTheMountPointInAContainer) {
  write("membership", "4:memory:/docker/abc\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc");
  write("cpu,cpuacct/cpu.cfs_quota_us", "50000");
  write("cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("memory/memory.limit_in_bytes", "4096");
  EXPECT_EQ(limits().cpus, 0.5);
  EXPECT_EQ(limits().memory_bytes, 4096);
}

TEST_F(SystemFiles, NeighboursShareACacheAndANode) {
  // 32 cores of two threads. The first 20 share a cache, and the last 4 have a node of their own.
  for (int cpu = 0; cpu < 64; ++cpu) {
    const int core = cpu % 32;
    write(format("cpu{}/topology/thread_siblings_list", cpu), format("{},{}", core, core + 32));
    write(format("cpu{}/cache/index3/shared_cpu_list", cpu), core < 20 ? "0-19,32-51" : "20-31");
    write(format("cpu{}/node{}/cpulist", cpu, core < 28 ? 0 : 1), "");
  }
  const std::vector<CpuPlace> places = read_cpu_places(root(), 65);
  for (int cpu = 0; cpu < 64; ++cpu) {
    const int core = cpu % 32;
    EXPECT_EQ(places[cpu].core, core);
    EXPECT_EQ(places[cpu].neighbourhood, core < 20 ? core / 8 : core < 28 ? 3 : 4);
  }
  EXPECT_EQ(places[64].core, 32);
}

TEST(DefaultThreadCount, FollowsOpenMpButNotItsSettingForRanks) {
  EXPECT_TRUE(holds_in_forked_child([] {
    unsetenv("WOOTZ_NUM_THREADS");
    const auto with = [](const char* threads, const char* ranks = "1") {
      setenv("OMP_NUM_THREADS", threads, 1);
      setenv("LOCAL_WORLD_SIZE", ranks, 1);
      return default_thread_count();
    };
    const int cores = with("");
    return with("1") == 1 && with("7,2") == 7 && with("7", "2") == 7 && with("many") == cores &&
           with("0") == cores && with("1", "2") == std::max(cores / 2, 1);
  }));
}

TEST(DefaultThreadCount, FollowsTheAffinityMaskUnlessItIsSet) {
  EXPECT_TRUE(holds_in_forked_child([] {
    unsetenv("WOOTZ_NUM_THREADS");
    unsetenv("OMP_NUM_THREADS");
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    const bool follows =
        sched_setaffinity(0, sizeof(one), &one) == 0 && default_thread_count() == 1;
    setenv("WOOTZ_NUM_THREADS", "7", 1);
    return follows && default_thread_count() == 7;
  }));
}

TEST(DefaultThreadCount, IsDividedAmongTheRanksOnAHost) {
  EXPECT_TRUE(holds_in_forked_child([] {
    unsetenv("WOOTZ_NUM_THREADS");
    unsetenv("OMP_NUM_THREADS");
    unsetenv("LOCAL_WORLD_SIZE");
    const int alone = default_thread_count();
    const auto among = [](const char* ranks) {
      setenv("LOCAL_WORLD_SIZE", ranks, 1);
      return default_thread_count();
    };
    return among("1") == alone && among("2") == std::max(alone / 2, 1) && among("9999") == 1 &&
           among("0") == alone && among("two") == alone && among("") == alone;
  }));
}

TEST(HostMemory, LargeBlocksStartOnAHugePage) {
  EXPECT_EQ(reinterpret_cast<uintptr_t>(Buffer(DType::UInt8, {3 << 20}).data()) % (2 << 20), 0);
}

}  // namespace
}  // namespace wootz
