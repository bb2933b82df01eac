#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/backend.h"
#include "runtime/device.h"

namespace wootz {

/// Keeps freed blocks for later requests of the same size class, since fresh memory costs a driver
/// call or a page fault for every page. The cache gives way when it would take the total far above
/// the most that was ever in use.
class Allocator {
 public:
  Allocator(Backend& backend, std::string device_label);

  /// `bytes` is positive. Throws a Memory error once emptying the cache has not helped.
  Memory allocate(int64_t bytes, bool pinned);
  void free(const Memory& memory, int64_t bytes, bool pinned) noexcept;

  void empty_cache();
  /// Caps the bytes held from the driver. 0 means no cap.
  void set_limit(int64_t bytes);
  MemoryStats stats() const;

  /// Held across `fork`, so that the child finds the cache in one piece.
  std::mutex& mutex() const { return mutex_; }

 private:
  struct Bin {
    std::vector<Memory> blocks;
    int64_t last_request = 0;
  };

  Memory allocate_fresh(int64_t requested, int64_t bytes, bool pinned);
  /// Frees cached blocks, those of the longest unused sizes first, while more is held than `bytes`.
  void shrink_to(int64_t bytes);

  Backend& backend_;
  std::string device_label_;
  mutable std::mutex mutex_;
  std::vector<Bin> bins_;  // for each size class, an ordinary bin and a pinned one
  MemoryStats stats_;
};

}  // namespace wootz
