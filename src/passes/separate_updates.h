// A Scatter can take its base's memory only if its updates do not read the base while they are
// written. So updates that read it elsewhere are stored first, as in `y[t] = y[t - 1] * a`.
#pragma once

#include "graph/graph.h"

namespace wootz {

Graph separate_updates(const Graph& graph);

}  // namespace wootz
