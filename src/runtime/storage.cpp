#include "runtime/storage.h"

#include <utility>

namespace wootz {

Storage::Storage(const Device& device, int64_t bytes, bool pinned)
    : device_(device),
      block_(device.allocator().allocate(bytes, pinned)),
      bytes_(bytes),
      in_host_memory_(pinned || device.is_host()) {}

Storage::Storage(Foreign foreign)
    : device_(foreign.device),
      block_{.memory = foreign.memory},
      bytes_(foreign.bytes),
      owner_(std::move(foreign.owner)),
      in_host_memory_(foreign.device.is_host()),
      read_only_(foreign.read_only),
      mirrors_file_(foreign.mirrors_file) {}

Storage::~Storage() {
  if (block_.capacity > 0) device_.allocator().recycle(block_);
}

}  // namespace wootz
