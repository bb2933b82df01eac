// Random bits from Philox 2x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
//
// Each element is a function of its position and of one seed for the whole call, written in
// pointwise arithmetic. So it fuses like any other, and does not depend on the thread count.
#pragma once

#include <string_view>

#include "ops/tensor.h"

namespace wootz::ops {

/// The input from which a graph draws: int64[2], the key and the first counter. A graph without
/// it cannot hold random operators.
inline constexpr std::string_view kSeedInput = "random seed";

struct RandomWords {
  Tensor first;  // uint32
  Tensor second;

  /// Both words, as one uint64.
  Tensor joined() const;
};

/// Independent of every other draw in the graph.
RandomWords draw_words(GraphBuilder& graph, const Shape& shape);

}  // namespace wootz::ops
