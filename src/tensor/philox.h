// Random bits from Philox 2x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
//
// Each element is a function of its position and of a seed, written in
// pointwise arithmetic. So it fuses like any other, and does not depend on the thread count.
#pragma once

#include <string_view>

#include "tensor/tensor.h"

namespace wootz::ops {

/// An extra argument that any operator may be given in a graph: its seed, for a `GivenSeed`.
inline constexpr std::string_view kSeedArgument = "random seed";

/// While one exists, this thread's draws are a function of its seed and of their order, whatever
/// else the graph holds. Without one, each draw asks the device's generator for a seed.
class GivenSeed {
 public:
  /// `seed` is int64[2]: the key and the first counter.
  explicit GivenSeed(Tensor seed);
  GivenSeed(const GivenSeed&) = delete;
  GivenSeed& operator=(const GivenSeed&) = delete;
  ~GivenSeed();

  static bool exists();
  /// A seed whose counters no earlier draw has used.
  Tensor next();

 private:
  Tensor seed_;
  int64_t draws_ = 0;
  GivenSeed* outer_;
};

struct RandomWords {
  Tensor first;  // uint32
  Tensor second;

  /// Both words, as one uint64.
  Tensor joined() const;
};

/// Independent of every other draw.
RandomWords draw_words(GraphBuilder& graph, const Shape& shape);

/// The key and the first counter of a draw that a loop makes by `open_uniform_at`.
Tensors draw_seed(GraphBuilder& graph);
/// A float64 in (0, 1) that is a function of these int64s.
Tensor open_uniform_at(Tensor key, Tensor counter);

// These give the dtype that `dtype` computes in.
/// In [0, 1), with no more bits than `dtype` holds.
Tensor unit_uniform(GraphBuilder& graph, const Shape& shape, DType dtype);
/// In (0, 1), for logarithms.
Tensor open_uniform(GraphBuilder& graph, const Shape& shape, DType dtype);
Tensor unit_normal(GraphBuilder& graph, const Shape& shape, DType dtype);

}  // namespace wootz::ops
