// Small tiles whose terms are shared out among several threads, each of which has all of the sums
// in its registers. That gives a product with few results enough threads to keep memory busy.
#pragma once

#include <functional>

#include "schedule/gpu/group_tile.h"

namespace wootz::gpu {

/// A group has `tiles` tiles, and `sharers` threads for each.
struct Sharing {
  int tiles = 1;
  int sharers = 1;
  /// Whether neighbouring threads have one tile, or else neighbouring tiles.
  bool sharers_first = false;
};

/// About as many `sharers` as wanted, within the limits. `neighbours` tiles read memory that lies
/// together, and a thread's sums take `sum_bytes`.
Sharing plan_sharing(const GpuTarget& gpu, int64_t tiles, int64_t sharers, int64_t neighbours,
                     int64_t sum_bytes);

/// One thread's place.
class Share {
 public:
  Share(KernelBuilder& builder, const Sharing& sharing, const Sym& tiles, const Sym& group,
        const Sym& thread);

  /// Threads past the end repeat the last tile, since all must reach `add_up`.
  const Sym& tile() const { return tile_; }
  const Sym& exists() const { return exists_; }
  const Sym& sharer() const { return sharer_; }
  /// Adds up the sums of each tile's sharers in order, and has one of them `take` each vector.
  void add_up(const RegisterTile& sums, const TakeSum& take) const;

 private:
  KernelBuilder& b_;
  Sharing sharing_;
  Sym in_group_;
  Sym sharer_;
  Sym exists_;
  Sym tile_;
};

/// The whole of a kernel.
void for_each_share(KernelBuilder& b, const Sym& tiles, const Sharing& sharing,
                    const std::function<void(const Share&)>& body);

}  // namespace wootz::gpu
