// What the OS and the process's control groups allow it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace wootz {

/// The most threads that one call may ask for.
inline constexpr int kMaxThreads = 1024;

/// The cores that the calling thread's affinity mask and the CPU quota allow, divided among the
/// ranks of a job on this host.
int usable_core_count();
/// WOOTZ_NUM_THREADS, or else OMP_NUM_THREADS, or else the usable cores.
int default_thread_count();
/// The machine's memory, or the control group's limit if that is lower.
int64_t usable_memory_bytes();
std::string cpu_model_name();
/// Of the data cache at `level` 1 or 2, if the OS knows it.
std::optional<int64_t> cache_bytes(int level);
/// Linux's AT_HWCAP and AT_HWCAP2, in which it reports the features of an ARM CPU.
std::array<uint64_t, 2> hardware_capabilities();

int64_t page_bytes();
int64_t round_up_to_page(int64_t bytes);

struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<int64_t> memory_bytes;
};

/// The tightest limits on the groups in a `/proc/<pid>/cgroup` file and on their ancestors.
/// Understands versions 1 and 2.
CgroupLimits read_cgroup_limits(const std::string& membership_file, const std::string& mount_point);

}  // namespace wootz
