#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "runtime/device.h"
#include "runtime/fork.h"

namespace wootz {

struct Block {
  Memory memory;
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

  /// Never null, even for no bytes. Throws a Memory error once emptying the cache has not helped.
  Block allocate(int64_t bytes, bool pinned);
  /// Puts the block in the cache.
  void recycle(const Block& block) noexcept;
  /// Gives the block back to the driver.
  void discard(const Block& block) noexcept;

  void empty_cache();
  /// Caps the bytes held from the driver. 0 means no cap.
  void set_limit(int64_t bytes);
  MemoryStats stats() const;

 private:
  struct Bin {
    std::vector<Memory> blocks;
    int64_t last_use = 0;
  };

  Bin& bin(int size_class, bool pinned);
  bool take_cached(Block& block);
  void take_fresh(Block& block, int64_t bytes);
  void evict_one(int size_class, bool pinned);
  /// Evicts blocks, those of the longest unused sizes first, while more is held than `bytes`.
  void shrink_to(int64_t bytes);

  Backend& backend_;
  std::string device_label_;
  mutable ForkSafeMutex mutex_;
  std::vector<Bin> bins_;  // for each size class, an ordinary bin and a pinned one
  MemoryStats stats_;
};

}  // namespace wootz
