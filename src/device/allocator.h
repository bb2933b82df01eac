#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "device/backend.h"
#include "device/device.h"
#include "os/fork.h"

namespace wootz {

struct Block {
  DeviceMemory memory;
  int64_t requested = 0;  // bytes, rounded up to a multiple of 64
  int64_t capacity = 0;
  bool pinned = false;
};

/// Keeps freed blocks for later requests, since fresh memory costs a driver call or a fault for
/// every page. A large block also serves requests down to half its size, and takes the place of one
/// such cached block, so that ever-changing sizes do not pile up. The cache gives way when it would
/// take the total far above the most that was ever in use.
class Allocator {
 public:
  Allocator(Backend& backend, std::string device_label);

  /// Never null, even for no bytes. If there is no room, it calls `make_room`, empties the cache
  /// and tries again, and then throws a Memory error.
  Block allocate(int64_t bytes, bool pinned, const std::function<void()>& make_room = {});
  /// Puts the block in the cache.
  void recycle(const Block& block) noexcept;
  /// Gives the block back to the driver.
  void discard(const Block& block) noexcept;

  void empty_cache();
  /// Gives back the cached blocks of each size that has not been asked for since the count of
  /// allocations was `allocations`.
  void evict_unused_since(int64_t allocations) noexcept;
  /// Caps the bytes held from the driver. 0 means no cap.
  void set_limit(int64_t bytes);
  MemoryStats stats() const;

 private:
  struct Bin {
    std::vector<DeviceMemory> blocks;
    int64_t last_use = 0;
  };

  /// Blocks on their way back to the driver, which is never called with the mutex held.
  class Evicted;

  Bin& bin(int size_class, bool pinned);
  bool try_allocate(Block& block);
  bool take_cached(Block& block);
  /// Counts a new block as held from the driver, unless that would pass the limit.
  bool reserve_fresh(Block& block, Evicted& evicted);
  void count_allocation(const Block& block);
  void evict_one(int size_class, bool pinned, Evicted& evicted);
  /// Evicts blocks, those of the longest unused sizes first, while more is held than `bytes`.
  void shrink_to(int64_t bytes, Evicted& evicted);

  Backend& backend_;
  std::string device_label_;
  mutable ForkSafeMutex mutex_;
  std::vector<Bin> bins_;  // for each size class, an ordinary bin and a pinned one
  MemoryStats stats_;
};

}  // namespace wootz
