#include "os/topology.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <utility>

#include "base/format.h"

namespace wootz {
namespace {

/// The lowest CPU of a list such as "0-3,64-67" stands for all of them.
int first_listed(const std::string& path, int otherwise) {
  int first = 0;
  return std::ifstream(path) >> first ? first : otherwise;
}

/// The name of the link to its NUMA node, if it has one.
std::string node_of(const std::string& cpu) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(cpu, error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().filename().native().starts_with("node")) return entry->path().filename();
  }
  return "";
}

}  // namespace

std::vector<CpuPlace> read_cpu_places(const std::string& folder, int count) {
  using Domain = std::pair<std::string, int>;
  std::map<Domain, int> cores_in;
  std::map<std::pair<Domain, int>, int> neighbourhoods;
  std::map<int, CpuPlace> by_first_thread;
  std::vector<CpuPlace> places;
  for (int number = 0; number < count; ++number) {
    const std::string cpu = format("{}/cpu{}", folder, number);
    const auto [core, is_new] =
        by_first_thread.try_emplace(first_listed(cpu + "/topology/thread_siblings_list", number));
    if (is_new) {
      const Domain domain(node_of(cpu), first_listed(cpu + "/cache/index3/shared_cpu_list", 0));
      const std::pair key(domain, cores_in[domain]++ / kMostNeighbours);
      core->second = {static_cast<int>(by_first_thread.size()) - 1,
                      neighbourhoods.try_emplace(key, neighbourhoods.size()).first->second};
    }
    places.push_back(core->second);
  }
  return places;
}

const std::vector<CpuPlace>& cpu_places() {
  static const auto* const places = new std::vector(read_cpu_places(
      "/sys/devices/system/cpu", std::max(static_cast<int>(sysconf(_SC_NPROCESSORS_CONF)), 1)));
  return *places;
}

int current_neighbourhood() {
  const auto cpu = static_cast<size_t>(sched_getcpu());
  return cpu < cpu_places().size() ? cpu_places()[cpu].neighbourhood : 0;
}

}  // namespace wootz
