// The device memory that one run of a Program works in. It is kept for later runs.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/gpu/player.h"
#include "runtime/run_state.h"
#include "runtime/stream.h"
#include "runtime/timeline.h"

namespace wootz::gpu {

/// Null until it is needed. It is replaced when it is too small.
using GrowingStorage = std::shared_ptr<Storage>;

struct Workspace : RunState {
  explicit Workspace(const std::shared_ptr<const Kernels>& kernels);

  std::vector<GrowingStorage> segments;
  std::vector<GrowingStorage> staged_inputs;
  std::vector<GrowingStorage> staged_outputs;
  GrowingStorage scratch;
  std::shared_ptr<Player> player;
  /// Reached once no queued work uses any of this.
  Ticket last_work;
};

/// A stream runs calls in order, so however many it has queued, they share one Workspace. More are
/// made only for other streams that are busy, and for threads that are in a call at once.
class WorkspacePool {
 public:
  /// The sole use of a Workspace, for work on one stream.
  class Lease {
   public:
    Lease(WorkspacePool& pool, const Stream& stream);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Workspace& workspace() { return leased_.front(); }

   private:
    WorkspacePool& pool_;
    std::list<Workspace> leased_;  // one, in a node that goes back without an allocation
  };

  explicit WorkspacePool(std::shared_ptr<const Kernels> kernels) : kernels_(std::move(kernels)) {}

 private:
  std::shared_ptr<const Kernels> kernels_;
  std::mutex mutex_;
  std::list<Workspace> idle_;
};

}  // namespace wootz::gpu
