// What a kind of device supplies. Streams, events, caching and profiling are built on top.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace wootz {

/// One allocation.
struct Memory {
  void* handle = nullptr;     // the driver's name for it
  std::byte* host = nullptr;  // its address, if the host can use one
};

/// One device. Any thread may call it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual int64_t recommended_memory() const = 0;
  /// At least one byte, aligned to 64. Nothing if memory is exhausted. Pinned memory has an
  /// address.
  virtual std::optional<Memory> allocate(int64_t bytes, bool pinned) = 0;
  virtual void free(const Memory& memory, int64_t bytes, bool pinned) noexcept = 0;
};

}  // namespace wootz
