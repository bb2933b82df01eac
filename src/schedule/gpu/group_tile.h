// The inner loop that a GPU's contractions share: a tile of sums, spread over the registers of a
// group's threads, to which they add the product of two stages.
#pragma once

#include <functional>

#include "schedule/gpu/stage.h"
#include "schedule/register_tile.h"

namespace wootz::gpu {

/// Each of `down` by `across` threads holds `rows` by `vectors` vectors of sums.
struct TileShape {
  /// Of the stages. Halves go to the tensor cores, which need multiples of 8 by 4 threads and of
  /// 2 by 2 vectors.
  DType element = DType::Float32;
  int down = 1;
  int across = 1;
  int rows = 1;
  int vectors = 1;

  bool on_tensor_cores() const { return is_half(element); }
  DType sum_dtype() const { return on_tensor_cores() ? DType::Float32 : element; }
  int lanes() const { return kGpuAlignment / size_in_bytes(sum_dtype()); }
  int threads() const { return down * across; }
  int height() const { return down * rows; }
  int width() const { return across * vectors * lanes(); }
  /// The 32-bit registers that a thread's sums take.
  int registers() const { return rows * vectors * kGpuAlignment / 4; }
  /// A stage's depth is a multiple of this.
  int depth_step() const { return on_tensor_cores() ? 16 : 8; }
  bool is_valid() const;

  bool operator==(const TileShape&) const = default;
};

/// The dtype in which stages hold `factors` for sums of `sum_dtype`.
DType staged_dtype(const GpuTarget& gpu, const std::vector<Factor>& factors, DType sum_dtype);

/// Sums that start at zero, of floats or of integers.
RegisterTile new_sums(KernelBuilder& b, DType dtype, int rows, int vectors, int lanes);

using TakeSum = std::function<void(const Sym& row, int vector, Reg sum)>;

/// Calls `body` in a loop over the rows, so that the code of a long one is not repeated for each.
/// The sums are lost.
void drain(const RegisterTile& sums, const TakeSum& body);

class GroupTile {
 public:
  GroupTile(KernelBuilder& builder, const TileShape& shape, const Sym& thread);

  const RegisterTile& sums() const { return sums_; }
  /// Which of the threads that share its rows this one is.
  const Sym& place_across() const { return x_; }
  /// Where the thread's sums lie in the tile. Tiles that differ only in `vectors` agree on rows.
  Sym row(const Sym& number) const;
  Sym first_column(int vector) const { return first_column(x_, vector); }

  /// `right` has its breadth innermost, and for tensor cores `left` has its depth innermost.
  void add_product(const Stage& left, const Stage& right) const;

 private:
  int rows_in_run() const;
  Sym first_column(const Sym& x, const Sym& vector) const;
  Reg load(const Stage& stage, const Sym& place, const Sym& cell, int width) const;
  void add_with_threads(const Stage& left, const Stage& right, const Sym& first_cell) const;
  void add_with_tensor_cores(const Stage& left, const Stage& right, const Sym& first_cell) const;

  KernelBuilder& b_;
  TileShape shape_;
  RegisterTile sums_;
  Sym x_;
  Sym y_;
};

}  // namespace wootz::gpu
