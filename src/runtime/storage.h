#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "runtime/allocator.h"
#include "runtime/buffer.h"
#include "runtime/device.h"

namespace wootz {

/// The memory behind Buffers.
class Storage {
 public:
  /// Memory that came from elsewhere.
  struct Foreign {
    Device device = Device::cpu();
    Memory memory;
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
  const Memory& memory() const { return block_.memory; }
  int64_t bytes() const { return bytes_; }
  bool in_host_memory() const { return in_host_memory_; }
  bool pinned() const { return block_.pinned; }
  bool read_only() const { return read_only_; }
  bool mirrors_file() const { return mirrors_file_; }

 private:
  Device device_;
  Block block_;  // with no capacity if the memory is foreign
  int64_t bytes_;
  std::shared_ptr<void> owner_;
  bool in_host_memory_;
  bool read_only_ = false;
  bool mirrors_file_ = false;
};

/// The host memory from a Buffer's first element to the end of its storage.
inline std::span<std::byte> span_from_first_element(const Buffer& buffer) {
  const Storage& storage = *buffer.storage();
  return {storage.memory().host + buffer.bit_offset() / 8, storage.memory().host + storage.bytes()};
}

}  // namespace wootz
