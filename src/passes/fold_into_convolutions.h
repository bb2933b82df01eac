#pragma once

#include "graph/graph.h"

namespace wootz {

/// Moves zero padding before a convolution into its attributes, and constant scales and shifts of
/// its channels, as a batch norm leaves them, into its weights and one bias.
Graph fold_into_convolutions(const Graph& graph);

}  // namespace wootz
