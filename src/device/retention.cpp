#include "device/retention.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "device/allocator.h"
#include "os/fork.h"
#include "os/threads.h"

namespace wootz {
namespace {

/// Less than this is not worth a thread's waking, or the faults of fresh pages.
constexpr int64_t kLargeWorkspace = int64_t{16} << 20;
constexpr int kCallsPerReview = 512;
constexpr std::chrono::seconds kBetweenReviews(5);
/// In reviews. New memory costs little beside that much time, or that many calls.
constexpr int kMostPatience = 64;

struct Registration {
  std::weak_ptr<WorkspaceOwner> owner;
  Device device;
};

struct Registry {
  ForkSafeMutex mutex;
  std::vector<Registration> entries;
  /// The fork depth of the process in which the reviewing thread runs, or -1.
  int reviewing_in = -1;
  bool has_news = false;  // whether a large call has ended since that thread last looked
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// The mutex is not held meanwhile, since freeing memory takes others.
template <class Visit>
void for_each_owner(const Visit& visit) {
  std::unique_lock lock(registry().mutex);
  const std::vector<Registration> entries = registry().entries;
  lock.unlock();
  for (const auto& [weak, device] : entries) {
    if (const auto owner = device.is_usable() ? weak.lock() : nullptr) visit(*owner, device);
  }
}

void review_while_any_is_large() {
  Registry& all = registry();
  while (true) {
    std::this_thread::sleep_for(kBetweenReviews);
    bool any_large = false;
    try {
      for_each_owner([&](WorkspaceOwner& owner, const Device& /*device*/) {
        any_large |= owner.review_workspaces();
      });
    } catch (const std::bad_alloc&) {
      continue;
    }
    const std::lock_guard lock(all.mutex);
    if (std::exchange(all.has_news, false) || any_large) continue;
    all.reviewing_in = -1;
    return;
  }
}

void start_reviewing() noexcept {
  Registry& all = registry();
  std::unique_lock lock(all.mutex);
  all.has_news = true;
  if (std::exchange(all.reviewing_in, fork_depth()) == fork_depth()) return;
  lock.unlock();
  if (start_background_thread("wootz-memory", review_while_any_is_large)) return;
  lock.lock();
  all.reviewing_in = -1;
}

}  // namespace

bool Retention::is_large() const { return peak_ >= kLargeWorkspace; }

bool Retention::note_call(int64_t bytes) noexcept {
  recent_ = std::max(recent_, bytes);
  peak_ = std::max(peak_, bytes);
  if (released_ > 0 && bytes > released_ / 2) {
    patience_ = std::min(2 * patience_, kMostPatience);
    released_ = 0;
  }
  if (bytes >= kLargeWorkspace) start_reviewing();
  return ++calls_ == kCallsPerReview && review();
}

bool Retention::review() noexcept {
  calls_ = 0;
  const int64_t needed = std::exchange(recent_, 0);
  if (!is_large()) return false;
  if (needed > peak_ / 2) {
    idle_reviews_ = 0;
    allocations_when_needed_ = device_.stats().allocations;
    return false;
  }
  if (++idle_reviews_ < patience_) return false;
  released_ = std::exchange(peak_, 0);
  // The results of the large calls have gone to the cache since, and are as little use.
  device_.allocator().evict_unused_since(allocations_when_needed_);
  return true;
}

void register_workspaces(const std::shared_ptr<WorkspaceOwner>& owner, const Device& device) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.entries, [](const Registration& entry) { return entry.owner.expired(); });
  all.entries.push_back({owner, device});
}

void empty_idle_workspaces(const Device& device) {
  for_each_owner([&](WorkspaceOwner& owner, const Device& its_device) {
    if (its_device == device) owner.empty_workspaces();
  });
}

}  // namespace wootz
