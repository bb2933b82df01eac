#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace wootz {

class Allocator;
class Backend;

struct MemoryStats {
  int64_t allocated_bytes = 0;  // in live Buffers and arenas, each rounded up to 64 bytes
  int64_t peak_allocated_bytes = 0;
  int64_t cached_bytes = 0;
  int64_t driver_bytes = 0;  // held from the driver: live and cached
  int64_t peak_driver_bytes = 0;
  int64_t limit_bytes = 0;  // 0 if there is none
  int64_t allocations = 0;
  int64_t cache_hits = 0;
  int64_t frees = 0;
  int64_t failed_allocations = 0;
};

/// A handle to a device, which stays open until the process ends. Any thread may use it.
class Device {
 public:
  static Device cpu();

  const std::string& kind() const;
  int index() const;
  /// What the hardware calls itself.
  std::string name() const;
  bool is_host() const;

  MemoryStats stats() const;
  void empty_cache() const;

  Backend& backend() const;
  Allocator& allocator() const;

  bool operator==(const Device&) const = default;

 private:
  struct State;
  explicit Device(State* state) : state_(state) {}

  State* state_;
};

/// Such as "cpu:0".
std::string to_string(const Device& device);

}  // namespace wootz
