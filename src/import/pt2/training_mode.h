#pragma once

#include <vector>

#include "import/import.h"
#include "import/pt2/exported_program.h"

namespace wootz::pt2 {

/// The operators of a graph and its subgraphs that `.eval()` would have changed: those that drop
/// elements, and norms that use a batch's statistics though they have running ones.
std::vector<TrainingOperator> find_training_operators(const Graph& graph);

}  // namespace wootz::pt2
