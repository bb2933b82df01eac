// Storage that several processes map. It is a file without a name, so the kernel frees it when the
// last process that holds it has ended, in whatever way.
#pragma once

#include <cstdint>
#include <optional>

#include "device/buffer.h"
#include "os/shared_segment.h"

namespace wootz {

/// Moves the whole storage of a CPU Buffer to shared memory, unless it is there. Every view
/// follows, so no other thread may be using one. Pointers that were handed out keep the old memory.
void share_memory(const Buffer& buffer);

/// All of another process's segment, as uint8. `descriptor` stays the caller's. A segment has one
/// Storage in a process, so that overlaps are seen and streams keep their order.
Buffer open_shared_memory(int descriptor, bool read_only);
/// The same, if this process has the segment already.
std::optional<Buffer> find_shared_memory(uint64_t id);

}  // namespace wootz
