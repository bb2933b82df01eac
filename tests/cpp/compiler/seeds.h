#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>

#include "compiler/run_graph.h"

namespace wootz {

/// Runs `test` for seeds below `count`, each on one of the targets. WOOTZ_TEST_SEEDS multiplies
/// the count, for a longer search; WOOTZ_TEST_SEED picks one seed.
inline void for_each_seed(int count,
                          const std::function<void(unsigned, const CompileOptions&)>& test) {
  const auto number = [](const char* name, int otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoi(text) : otherwise;
  };
  const std::vector<Target> targets = test_targets();
  const int only = number("WOOTZ_TEST_SEED", -1);
  const int end = only >= 0 ? only + 1 : count * number("WOOTZ_TEST_SEEDS", 1);
  for (int seed = std::max(only, 0); seed < end && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    test(seed,
         {.target = targets[seed % targets.size()], .dump_directory = only >= 0 ? "dump" : ""});
  }
}

}  // namespace wootz
