// What a lower precision costs.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/model.h"

namespace wootz::cli {

/// How far one output is from the reference's. Both are NaN if their shapes differ.
struct OutputError {
  std::string name;
  /// The norm of the difference over the norm of the reference's output.
  double relative = 0;
  /// The largest difference of an element.
  double largest = 0;
};

/// Calls both models once, from their exported state.
std::vector<OutputError> compare_outputs(Model& model, Model& reference,
                                         std::span<const Buffer> inputs);

}  // namespace wootz::cli
