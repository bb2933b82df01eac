#include "schedule/gpu/sharing.h"

#include <algorithm>

#include "schedule/gpu/cost.h"

namespace wootz::gpu {

Sharing plan_sharing(const GpuTarget& gpu, int64_t tiles, int64_t sharers, int64_t neighbours,
                     int64_t sum_bytes) {
  const int threads = power_of_two_from(
      kMostThreads, std::min<int64_t>(gpu.max_group_size, gpu.group_memory_bytes / 2 / sum_bytes));
  const int together = power_of_two_from(tiles, neighbours);
  const int each = power_of_two_from(sharers, threads / together);
  return {power_of_two_from(tiles, threads / each), each, together == 1};
}

Share::Share(KernelBuilder& builder, const Sharing& sharing, const Sym& tiles, const Sym& group,
             const Sym& thread)
    : b_(builder),
      sharing_(sharing),
      in_group_(sharing.sharers_first ? floor_div(thread, sharing.sharers)
                                      : mod(thread, sharing.tiles)),
      sharer_(sharing.sharers_first ? mod(thread, sharing.sharers)
                                    : floor_div(thread, sharing.tiles)),
      exists_(less(group * sharing.tiles + in_group_, tiles)),
      tile_(builder.let(min(group * sharing.tiles + in_group_, tiles - 1), tiles)) {}

void Share::add_up(const RegisterTile& sums, const TakeSum& take) const {
  const int sharers = sharing_.sharers;
  if (sharers == 1) return b_.branch(exists_, [&] { drain(sums, take); });
  const Reg like = sums.sum(0, 0).slot;
  const Lanes lanes = Lanes::all(like.width);
  const Shape shape{sharers, sums.rows(), sums.vectors(), sharing_.tiles, lanes.width};
  const Memory shares = b_.group_memory(like.dtype, element_count(shape).offset());
  const auto slot = [&](const Sym& sharer, const Sym& row, int vector) {
    return linearize({sharer, row, vector, in_group_, lanes.number()}, contiguous_strides(shape));
  };
  sums.for_each([&](int row, int v, const Local& sum) {
    b_.store(shares, slot(sharer_, row, v), sum.get(), lanes);
  });
  b_.barrier();
  // The sharers take turns at the rows.
  b_.loop(parts_of(sums.rows(), sharers), [&](const Sym& turn) {
    const Sym row = turn * sharers + sharer_;
    b_.branch(exists_ * less(row, sums.rows()), [&] {
      for (int v = 0; v < sums.vectors(); ++v) {
        const Local sum = b_.local(like.like(0), lanes.width);
        b_.loop(sharers, [&](const Sym& sharer) {
          sum.set(sum.get() + b_.load(shares, slot(sharer, row, v), lanes));
        });
        take(row, v, sum.get());
      }
    });
  });
}

void for_each_share(KernelBuilder& b, const Sym& tiles, const Sharing& sharing,
                    const std::function<void(const Share&)>& body) {
  b.for_each_group(
      ceil_div(tiles, sharing.tiles), sharing.tiles * sharing.sharers,
      [&](const Sym& group, const Sym& thread) { body(Share(b, sharing, tiles, group, thread)); });
}

}  // namespace wootz::gpu
