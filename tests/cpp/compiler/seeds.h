#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>

#include "compiler/run_graph.h"

namespace wootz {

/// Runs `test` for seeds below `count`, each on one of the targets. WOOTZ_TEST_SEEDS multiplies
/// the count, for a longer search; WOOTZ_TEST_SEED picks one seed.
inline void for_each_seed(int count,
                          const std::function<void(unsigned, const CompileOptions&)>& test,
                          const std::vector<Target>& targets = test_targets()) {
  const auto number = [](const char* name, int otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoi(text) : otherwise;
  };
  const int only = number("WOOTZ_TEST_SEED", -1);
  const int end = only >= 0 ? only + 1 : count * number("WOOTZ_TEST_SEEDS", 1);
  for (int seed = std::max(only, 0); seed < end && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    test(seed,
         {.target = targets[seed % targets.size()], .dump_directory = only >= 0 ? "dump" : ""});
  }
}

/// For each kind of GPU here, its first device's own target, and one with low limits.
inline std::vector<Target> gpu_test_targets() {
  std::vector<Target> targets;
  for (const char* kind : {"opencl", "cuda"}) {
    const std::vector<Device> devices = probe_devices(kind).devices;
    if (devices.empty()) continue;
    GpuTarget gpu = gpu_target_of(devices[0]).value();
    targets.push_back(gpu);
    gpu.max_group_size = 64;
    gpu.group_memory_bytes = 16 << 10;
    gpu.max_parameter_bytes = 512;
    gpu.compute_units = 32;
    targets.push_back(gpu);
  }
  return targets;
}

/// Skips the test where there is no device.
inline void for_each_gpu_seed(int count,
                              const std::function<void(unsigned, const CompileOptions&)>& test) {
  const std::vector<Target> targets = gpu_test_targets();
  if (targets.empty()) GTEST_SKIP() << probe_devices("opencl").why_none;
  for_each_seed(count, test, targets);
}

}  // namespace wootz
