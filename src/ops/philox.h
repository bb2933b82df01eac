// Random bits from Philox 2x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
//
// Each element is a function of its position and of a seed, written in
// pointwise arithmetic. So it fuses like any other, and does not depend on the thread count.
#pragma once

#include <string_view>

#include "ops/tensor.h"

namespace wootz::ops {

/// The input from which a graph draws: int64[2], the key and the first counter. A graph without
/// it asks the device's generator for them, at each draw.
inline constexpr std::string_view kSeedInput = "random seed";

struct RandomWords {
  Tensor first;  // uint32
  Tensor second;

  /// Both words, as one uint64.
  Tensor joined() const;
};

/// Independent of every other draw in the graph.
RandomWords draw_words(GraphBuilder& graph, const Shape& shape);

// These give the dtype that `dtype` computes in.
/// In [0, 1), with no more bits than `dtype` holds.
Tensor unit_uniform(GraphBuilder& graph, const Shape& shape, DType dtype);
/// In (0, 1), for logarithms.
Tensor open_uniform(GraphBuilder& graph, const Shape& shape, DType dtype);
Tensor unit_normal(GraphBuilder& graph, const Shape& shape, DType dtype);

}  // namespace wootz::ops
