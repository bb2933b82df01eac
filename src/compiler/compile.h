// From a graph to a Program.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/program.h"
#include "runtime/target.h"

namespace wootz {

struct CompileOptions {
  Target target;
  /// For generating code and preparing weights. It does not change the Program.
  int threads = 1;
  /// Where object code is cached. Empty for no cache.
  std::filesystem::path cache_directory;
  /// Where the IR after each stage and the generated code are written. Empty for nowhere.
  std::filesystem::path dump_directory;
  /// Optimisations to leave out. An unknown name is an error that lists the known ones.
  std::vector<std::string> disabled;
  /// Whether to time each template's candidates, where this CPU runs the target.
  bool autotune = false;
};

/// The Program has the graph's inputs and outputs, and its own folded and packed copy of the
/// weights: it does not refer to the graph or to the file that they came from.
Program compile(Graph graph, const CompileOptions& options);

}  // namespace wootz
