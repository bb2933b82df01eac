#include "os/host_info.h"

#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string_view>

#include "base/error.h"
#include "os/topology.h"

namespace wootz {
namespace {

/// The positive number that is word `position` of a file. "max" and -1 mean that there is no limit.
std::optional<int64_t> read_limit(const std::string& path, int position = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= position; ++i) {
    if (!(file >> value)) return std::nullopt;
  }
  return value > 0 ? std::optional(value) : std::nullopt;
}

template <class T>
void tighten(std::optional<T>& limit, std::optional<T> candidate) {
  if (candidate && (!limit || *candidate < *limit)) limit = candidate;
}

std::optional<double> ratio(std::optional<int64_t> quota, std::optional<int64_t> period) {
  if (!quota || !period) return std::nullopt;
  return static_cast<double>(*quota) / static_cast<double>(*period);
}

void read_group(const std::string& folder, CgroupLimits& limits) {
  tighten(limits.cpus, ratio(read_limit(folder + "/cpu.max"), read_limit(folder + "/cpu.max", 1)));
  tighten(limits.cpus, ratio(read_limit(folder + "/cpu.cfs_quota_us"),
                             read_limit(folder + "/cpu.cfs_period_us")));
  tighten(limits.memory_bytes, read_limit(folder + "/memory.max"));
  tighten(limits.memory_bytes, read_limit(folder + "/memory.limit_in_bytes"));
}

const CgroupLimits& own_limits() {
  static const CgroupLimits limits = read_cgroup_limits("/proc/self/cgroup", "/sys/fs/cgroup");
  return limits;
}

/// A second hyperthread adds no arithmetic, and takes half of its core's caches.
int allowed_core_count() {
  constexpr size_t kMostCpus = 8192;
  std::array<cpu_set_t, kMostCpus / CPU_SETSIZE> mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return 1;
  const std::vector<CpuPlace>& places = cpu_places();
  std::bitset<kMostCpus> cores;
  int unplaced = CPU_COUNT_S(sizeof(mask), mask.data());
  for (size_t cpu = 0; cpu < std::min(places.size(), kMostCpus); ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof(mask), mask.data())) continue;
    cores.set(places[cpu].core);
    --unplaced;
  }
  return static_cast<int>(cores.count()) + unplaced;
}

std::optional<int> parse_count(std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  return error == std::errc() && end == text.end() && count >= 1 ? std::optional(count)
                                                                 : std::nullopt;
}

/// The processes of a job that share this host, as `torchrun` announces them. The variable is not
/// Wootz's own, so a value that is no count is not an error.
int local_rank_count() {
  const char* setting = std::getenv("LOCAL_WORLD_SIZE");
  return setting == nullptr ? 1 : parse_count(setting).value_or(1);
}

/// Of a list, the first number counts. The 1 that `torchrun` gives each of several ranks does not.
std::optional<int> openmp_thread_count() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const std::string_view list = setting == nullptr ? "" : setting;
  const std::optional<int> count = parse_count(list.substr(0, list.find(',')));
  return count == 1 && local_rank_count() > 1 ? std::nullopt : count;
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::string& membership_file,
                                const std::string& mount_point) {
  CgroupLimits limits;
  std::ifstream membership(membership_file);
  // Each line is "id:controllers:path"; version 2 names no controllers.
  for (std::string line; std::getline(membership, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const std::string listed = format(",{},", controllers);
    if (!controllers.empty() && listed.find(",cpu,") == std::string::npos &&
        listed.find(",memory,") == std::string::npos) {
      continue;
    }
    // A container sees its own group at the mount point, whatever the path says.
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      read_group(format("{}/{}{}", mount_point, controllers, path), limits);
      if (!path.starts_with('/')) break;
    }
  }
  return limits;
}

int usable_core_count() {
  // Rounded down: threads that spin past the quota get the whole group throttled.
  const double quota = std::floor(own_limits().cpus.value_or(kMaxThreads));
  const double count = std::min<double>(allowed_core_count(), quota);
  return std::clamp(static_cast<int>(count) / local_rank_count(), 1, kMaxThreads);
}

int default_thread_count() {
  if (const char* setting = std::getenv("WOOTZ_NUM_THREADS"); setting != nullptr && *setting != 0) {
    const std::optional<int> count = parse_count(setting);
    if (!count || *count > kMaxThreads) {
      fail(ErrorKind::Value, "WOOTZ_NUM_THREADS must be a whole number from 1 to {}, not '{}'",
           kMaxThreads, std::string_view(setting));
    }
    return *count;
  }
  const std::optional<int> count = openmp_thread_count();
  return count ? std::min(*count, kMaxThreads) : usable_core_count();
}

int64_t usable_memory_bytes() {
  return std::min(sysconf(_SC_PHYS_PAGES) * page_bytes(),
                  own_limits().memory_bytes.value_or(INT64_MAX));
}

std::string cpu_model_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    const size_t separator = line.find(": ");
    if (line.starts_with("model name") && separator != std::string::npos) {
      return line.substr(separator + 2);
    }
  }
  return "CPU";
}

std::optional<int64_t> cache_bytes(int level) {
  const int64_t bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

std::array<uint64_t, 2> hardware_capabilities() {
  return {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
}

int64_t page_bytes() {
  static const int64_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

int64_t round_up_to_page(int64_t bytes) { return (bytes + page_bytes() - 1) & -page_bytes(); }

}  // namespace wootz
