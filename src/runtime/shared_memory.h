// Storage that several processes map. It is a file without a name, so the kernel frees it when the
// last process that holds it has ended, in whatever way.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/buffer.h"

namespace wootz {

/// One process's descriptor and mapping of shared memory.
class SharedSegment {
 public:
  /// Takes over `descriptor`, even if it throws.
  explicit SharedSegment(int descriptor);
  SharedSegment(const SharedSegment&) = delete;
  SharedSegment& operator=(const SharedSegment&) = delete;
  ~SharedSegment();

  int descriptor() const { return descriptor_; }
  /// The same in every process.
  uint64_t id() const { return id_; }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  int descriptor_;
  uint64_t id_ = 0;
  std::span<std::byte> bytes_;
};

/// Moves the whole storage of a CPU Buffer to shared memory, unless it is there. Every view
/// follows, so no other thread may be using one. Pointers that were handed out keep the old memory.
void share_memory(const Buffer& buffer);

/// All of another process's segment, as uint8. `descriptor` stays the caller's. A segment has one
/// Storage in a process, so that overlaps are seen and streams keep their order.
Buffer open_shared_memory(int descriptor, bool read_only);
/// The same, if this process has the segment already.
std::optional<Buffer> find_shared_memory(uint64_t id);

}  // namespace wootz
