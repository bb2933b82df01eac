#pragma once

#include "graph/graph.h"

namespace wootz {

/// An AttentionForward that drops nothing, and whose log-sums nobody reads, becomes an Attention,
/// which has more templates.
Graph drop_log_sums(const Graph& graph);

/// For a target that has no templates for the two passes.
Graph write_out_attention(const Graph& graph);

}  // namespace wootz
