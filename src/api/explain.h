// What a model takes and gives, and what the compiler made of it.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/sym.h"
#include "model/model.h"
#include "program/program.h"

namespace wootz {

/// The symbols in the shapes of `tensors`, by name.
std::map<std::string, Range> symbol_ranges(std::span<const TensorSpec> tensors);

struct Interface {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<TensorSpec> state;
};

/// `inputs` are a Program's or a graph's, with the state among them.
Interface interface_of(std::span<const TensorSpec> inputs, std::vector<TensorSpec> outputs,
                       const Signature& signature);
Interface interface_of(const Model& model);
std::string to_string(const Interface& interface);

struct LaunchSummary {
  std::string kernel;
  std::vector<Origin> origins;
  std::string shapes;
};

struct Explanation {
  Interface interface;
  Target target;
  /// In the order of the Program, with both branches of each condition.
  std::vector<LaunchSummary> launches;
  /// Launches that differ only in their data share a kernel.
  int64_t kernel_count = 0;
  int64_t code_bytes = 0;
  int64_t weight_bytes = 0;
  /// The memory for intermediate values that one call needs.
  Sym arena_bytes;
};

Explanation explain(const Program& program, const Signature& signature);
Explanation explain(const Model& model);
/// Launches that repeat, as those of equal layers do, are shown once.
std::string to_string(const Explanation& explanation);

}  // namespace wootz
