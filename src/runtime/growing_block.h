#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "runtime/allocator.h"
#include "runtime/device.h"

namespace wootz {

/// Host memory that grows to the largest size asked of it.
class GrowingBlock {
 public:
  GrowingBlock() = default;
  GrowingBlock(const GrowingBlock&) = delete;
  GrowingBlock& operator=(const GrowingBlock&) = delete;
  ~GrowingBlock() { clear(); }

  /// The contents are lost when it grows.
  std::span<std::byte> reserve(int64_t bytes) {
    if (bytes < 0 || bytes > block_.capacity || block_.capacity == 0) {
      clear();
      block_ = Device::cpu().allocator().allocate(bytes, /*pinned=*/false);
    }
    return {block_.memory.host, static_cast<size_t>(bytes)};
  }

 private:
  /// An outgrown block is of no use to the cache: its size will not be asked for again.
  void clear() {
    if (block_.capacity > 0) Device::cpu().allocator().discard(std::exchange(block_, {}));
  }

  Block block_;
};

}  // namespace wootz
