#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "device/allocator.h"
#include "device/device.h"
#include "device/retention.h"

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
      block_ = Device::cpu().allocator().allocate(bytes, /*pinned=*/false,
                                                  [] { empty_idle_workspaces(Device::cpu()); });
    }
    demand_ = std::max(demand_, bytes);
    return {block_.memory.host, static_cast<size_t>(bytes)};
  }

  /// The most that was asked of it since the last time.
  int64_t take_demand() { return std::exchange(demand_, 0); }

  /// A block that is outgrown or unused is of no use to the cache either.
  void clear() {
    if (block_.capacity > 0) Device::cpu().allocator().discard(std::exchange(block_, {}));
  }

 private:
  Block block_;
  int64_t demand_ = 0;
};

}  // namespace wootz
