#pragma once

#include <list>
#include <memory>
#include <vector>

#include "execute/executable.h"
#include "execute/gpu/commands.h"
#include "execute/gpu/kernels.h"

namespace wootz::gpu {

/// Gives Scripts to a Queue, one at a time. Commands that come a second time are recorded, where
/// the device can, and from then on replayed.
class Player {
 public:
  explicit Player(std::shared_ptr<const Kernels> kernels);

  /// It waits for the device only after kernels that can fail, whose fault it throws, or to time.
  /// What undoes the Batches that have run goes to the front of `undo`.
  void play(Queue& queue, const Script& script, Commands& undo, std::vector<LaunchTiming>* timings);
  /// Ignores faults: an index that was out of range wrote nothing, so there is nothing to put back.
  void play_undo(Queue& queue, const Commands& undo) { issue(queue, undo, nullptr); }

 private:
  struct Seen {
    Commands commands;
    std::unique_ptr<Recording> recording;
  };

  void play(Queue& queue, const Commands& commands, std::vector<LaunchTiming>* timings);
  /// Null if they are to be issued one by one.
  Recording* recording_of(Queue& queue, const Commands& commands);
  void issue(Queue& queue, const Commands& commands, std::vector<LaunchTiming>* timings);
  void issue(Queue& queue, const Launch& launch, int32_t first_fault);
  void check_status(Queue& queue, const Commands& commands) const;

  std::shared_ptr<const Kernels> kernels_;
  Buffer status_;
  /// The last of each kernel, whose arguments need no new memory next time.
  std::vector<KernelLaunch> launches_;
  std::list<Seen> seen_;  // the most recent first
  bool can_record_ = true;
};

}  // namespace wootz::gpu
