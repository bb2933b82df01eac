// When the memory that calls work in goes back to the device.
//
// A workspace keeps its memory from call to call. It is reviewed every few hundred calls and, while
// it is large, every few seconds, and is emptied if no call since the last review has needed half
// of it. Each time that this proves too soon it waits for twice as many reviews, so calls that
// alternate between sizes, or come at long intervals, soon stop paying for new memory.
#pragma once

#include <cstdint>
#include <memory>

#include "device/device.h"

namespace wootz {

/// The record of one workspace, which only the holder of that workspace uses.
class Retention {
 public:
  explicit Retention(const Device& device) : device_(device) {}

  // If one of these is true, the caller must empty the workspace.
  /// After each call, with the memory that it took, new results included.
  [[nodiscard]] bool note_call(int64_t bytes) noexcept;
  [[nodiscard]] bool review() noexcept;

  /// After it was emptied on request.
  void forget() { peak_ = recent_ = 0; }
  bool is_large() const;

 private:
  Device device_;
  int64_t peak_ = 0;      // since it was last emptied
  int64_t recent_ = 0;    // the most since the last review
  int64_t released_ = 0;  // the peak that a review last gave up, until it is needed again
  int64_t allocations_when_needed_ = 0;  // the allocator's count
  int calls_ = 0;                        // since the last review
  int idle_reviews_ = 0;
  int patience_ = 1;
};

/// The workspaces of one Executable. Those that a call is using are left alone.
class WorkspaceOwner {
 public:
  virtual ~WorkspaceOwner() = default;

  /// Returns whether any of them may still be large.
  virtual bool review_workspaces() = 0;
  virtual void empty_workspaces() = 0;
};

/// Has the owner's workspaces reviewed and emptied, for as long as it lives.
void register_workspaces(const std::shared_ptr<WorkspaceOwner>& owner, const Device& device);
/// Empties every workspace on `device` that no call is using.
void empty_idle_workspaces(const Device& device);

}  // namespace wootz
