#include "compiler/launch_batch.h"

#include <algorithm>

namespace wootz {
namespace {

/// A larger template fills the threads alone, and each keeps its own part of the operands in cache.
constexpr int64_t kMostJoinedFlops = 1 << 21;

}  // namespace

void LaunchBatch::add(step::Launch launch, const BoundNest& bound) {
  decltype(accesses_) own;
  const auto region_of = [&](size_t buffer) {
    const Region& region = launch.buffers[buffer].region;
    return std::pair(region.kind, region.index);
  };
  for (size_t i = 0; i < launch.buffers.size(); ++i) own[region_of(i)] = nullptr;
  for (const WrittenBuffer& written : bound.written)
    own[region_of(written.buffer)] = bound.buffers[written.buffer].value;

  const auto is_free = [&](const auto& access) {
    const auto& [region, written] = access;
    const auto found = accesses_.find(region);
    if (found == accesses_.end()) return true;
    // The nests of one concatenation or padding write different parts of it.
    return found->second == written &&
           (written == nullptr || written->template is<prim::Concat, prim::Pad>());
  };
  const bool runs_alone = bound.nest.anchor && launch.flops.hint() > kMostJoinedFlops;
  launch.joins_previous = is_open() && !runs_alone && std::ranges::all_of(own, is_free);
  if (!launch.joins_previous) {
    accesses_.clear();
    begin_ = steps_.size();
  }
  if (!runs_alone) accesses_.merge(own);
  steps_.push_back({std::move(launch)});
  end_ = steps_.size();
}

void LaunchBatch::add(step::Allocate allocate) {
  if (!is_open()) return steps_.push_back({std::move(allocate)});
  steps_.insert(steps_.begin() + static_cast<ptrdiff_t>(begin_++), {std::move(allocate)});
  ++end_;
}

}  // namespace wootz
