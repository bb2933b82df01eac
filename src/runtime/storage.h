#pragma once

#include <cstdint>
#include <memory>

#include "runtime/backend.h"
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
  const Memory& memory() const { return memory_; }
  int64_t bytes() const { return bytes_; }
  bool in_host_memory() const { return in_host_memory_; }
  bool pinned() const { return pinned_; }
  bool read_only() const { return read_only_; }
  bool mirrors_file() const { return mirrors_file_; }

 private:
  Device device_;
  Memory memory_;
  int64_t bytes_;
  std::shared_ptr<void> owner_;
  bool from_allocator_ = false;
  bool in_host_memory_;
  bool pinned_ = false;
  bool read_only_ = false;
  bool mirrors_file_ = false;
};

}  // namespace wootz
