// Which of the machine's CPUs share a core, a cache or their memory.
#pragma once

#include <string>
#include <vector>

namespace wootz {

inline constexpr int kMostNeighbours = 8;

/// Of one CPU, as the OS numbers them. Both count from 0 without gaps.
struct CpuPlace {
  /// Hyperthreads have the same.
  int core = 0;
  /// Up to kMostNeighbours cores that share a last-level cache and a NUMA node.
  int neighbourhood = 0;
};

/// From a folder like /sys/devices/system/cpu. A CPU of which it says nothing is a core by itself.
std::vector<CpuPlace> read_cpu_places(const std::string& folder, int count);
const std::vector<CpuPlace>& cpu_places();
/// That of the CPU on which the calling thread happens to run.
int current_neighbourhood();

}  // namespace wootz
