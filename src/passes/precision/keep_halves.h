#pragma once

#include "base/precision.h"
#include "graph/graph.h"
#include "target/gpu_target.h"

namespace wootz {

/// Where the factors of a matmul or an attention are only widened from one half type, it takes them
/// as they were. A GPU then reads half as much, and can use its tensor cores. If it has those,
/// bfloat16 arithmetic rounds attention's factors too. Not every target's templates take such
/// operands, so this runs for one target, after the passes that all share. It changes no weight.
Graph keep_halves(const Graph& graph, const GpuTarget& gpu, const Precision& precision);

/// The same for a CPU with dot products of bfloat16, where only attention gains from it.
Graph keep_bfloat16_attention(const Graph& graph, const Precision& precision);

}  // namespace wootz
