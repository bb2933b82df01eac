#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/allocator.h"
#include "device/buffer.h"
#include "device/device.h"
#include "device/work.h"

namespace wootz {

class SharedSegment;
class Timeline;

/// The numbers of the latest work on one Timeline that uses a Storage, and that writes it.
struct Claim {
  std::shared_ptr<Timeline> timeline;
  uint64_t last_use = 0;
  uint64_t last_write = 0;
};

/// The memory behind Buffers.
class Storage {
 public:
  /// Memory that came from elsewhere.
  struct Foreign {
    Device device = Device::cpu();
    DeviceMemory memory;
    int64_t bytes = 0;
    std::shared_ptr<void> owner;
    bool read_only = false;
    /// Whether dropped pages come back from a file with the same contents.
    bool mirrors_file = false;
  };

  /// Takes `bytes` from the device's allocator.
  Storage(const Device& device, int64_t bytes, bool pinned);
  explicit Storage(Foreign foreign);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  const Device& device() const { return device_; }
  const DeviceMemory& memory() const { return block_.memory; }
  int64_t bytes() const { return bytes_; }
  bool in_host_memory() const { return in_host_memory_; }
  bool pinned() const { return block_.pinned; }
  bool read_only() const { return read_only_; }
  bool mirrors_file() const { return mirrors_file_; }
  /// Null unless other processes can map it.
  const SharedSegment* segment() const { return segment_.get(); }
  /// What keeps foreign memory alive. It may be null.
  const std::shared_ptr<void>& owner() const { return owner_; }

  /// When it ends, its memory goes back to the driver and not to the cache.
  void bypass_cache() { bypasses_cache_ = true; }

  /// From now on it is `segment`, which holds the same bytes. The old memory is given up now or,
  /// for the sake of pointers into it, when the Storage ends.
  void move_to(std::shared_ptr<SharedSegment> segment, bool keep_old_memory);

  /// The Stream that was current when it was allocated.
  Stream stream() const;

  /// Whether queued work may be using it.
  bool is_claimed() const { return is_claimed_.load(std::memory_order_acquire); }
  /// Waits for the queued work that stands in the way of that access, and raises its error.
  void wait_for(Access access) {
    if (is_claimed()) wait_for_claims(access);
  }

 private:
  friend class Timeline;

  void wait_for_claims(Access access);

  Device device_;
  std::shared_ptr<Timeline> timeline_;
  Block block_;  // with no capacity if the memory is foreign
  int64_t bytes_;
  std::shared_ptr<void> owner_;
  std::shared_ptr<SharedSegment> segment_;
  bool in_host_memory_;
  bool read_only_ = false;
  bool mirrors_file_ = false;
  bool bypasses_cache_ = false;
  std::atomic<bool> is_claimed_ = false;
  std::vector<Claim> claims_;  // guarded by the Timelines' mutex
};

/// The host memory from a Buffer's first element to the end of its storage.
inline std::span<std::byte> span_from_first_element(const Buffer& buffer) {
  const Storage& storage = *buffer.storage();
  return {storage.memory().host + buffer.bit_offset() / 8, storage.memory().host + storage.bytes()};
}

}  // namespace wootz
