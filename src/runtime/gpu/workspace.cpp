#include "runtime/gpu/workspace.h"

#include <algorithm>

namespace wootz::gpu {

Workspace::Workspace(const std::shared_ptr<const Kernels>& kernels)
    : RunState(kernels->program()),
      segments(kernels->program().segment_count),
      staged_inputs(kernels->program().inputs.size()),
      staged_outputs(kernels->program().outputs.size()),
      player(std::make_shared<Player>(kernels)) {}

WorkspacePool::Lease::Lease(WorkspacePool& pool, const Stream& stream) : pool_(pool) {
  {
    const std::lock_guard lock(pool.mutex_);
    auto found = std::ranges::find_if(pool.idle_, [&](const Workspace& workspace) {
      return workspace.last_work.timeline == stream.timeline();
    });
    if (found == pool.idle_.end()) {
      found = std::ranges::find_if(pool.idle_, [](const Workspace& workspace) {
        return !workspace.last_work.timeline || Timeline::is_reached(workspace.last_work);
      });
    }
    if (found != pool.idle_.end()) leased_.splice(leased_.begin(), pool.idle_, found);
  }
  if (leased_.empty()) leased_.emplace_back(pool.kernels_);
}

WorkspacePool::Lease::~Lease() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.idle_.splice(pool_.idle_.begin(), leased_);
}

}  // namespace wootz::gpu
