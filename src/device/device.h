#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace wootz {

class Allocator;
class Backend;
class Generator;
class Stream;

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
/// drivers/registry.h finds devices by name.
class Device {
 public:
  static Device cpu();
  /// For the registry: makes a device of a Backend.
  static Device open(std::string kind, int index, std::unique_ptr<Backend> backend);
  /// Those that have been opened and that this process can use.
  static std::vector<Device> in_use();

  const std::string& kind() const;
  int index() const;
  /// What the hardware calls itself.
  const std::string& name() const;
  bool is_host() const;
  /// False in the child of a `fork`, for a GPU that the parent had opened.
  bool is_usable() const;
  void require_usable() const;

  Stream default_stream() const;
  /// Waits for all of its streams, and raises the first error of their work.
  void synchronize() const;

  MemoryStats stats() const;
  int64_t recommended_max_memory() const;
  /// Waits for queued work, which may hold memory, and gives the cache back to the driver.
  void empty_cache() const;
  /// Limits the memory to `fraction`, from 0 to 2, of the recommended most. 0 lifts the limit.
  void set_memory_fraction(double fraction) const;

  Generator& generator() const;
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

/// Seeds the generator of every device, those opened later too.
void seed_all_devices(uint64_t seed);

}  // namespace wootz
