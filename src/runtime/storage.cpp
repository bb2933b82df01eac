#include "runtime/storage.h"

#include <algorithm>
#include <utility>

#include "runtime/allocator.h"

namespace wootz {

// An empty Storage gets a block too, so that no kernel or driver is ever handed a null.
Storage::Storage(const Device& device, int64_t bytes, bool pinned)
    : device_(device),
      memory_(device.allocator().allocate(std::max<int64_t>(bytes, 1), pinned)),
      bytes_(bytes),
      from_allocator_(true),
      in_host_memory_(pinned || device.is_host()),
      pinned_(pinned) {}

Storage::Storage(Foreign foreign)
    : device_(foreign.device),
      memory_(foreign.memory),
      bytes_(foreign.bytes),
      owner_(std::move(foreign.owner)),
      in_host_memory_(foreign.device.is_host()),
      read_only_(foreign.read_only),
      mirrors_file_(foreign.mirrors_file) {}

Storage::~Storage() {
  if (from_allocator_) device_.allocator().free(memory_, std::max<int64_t>(bytes_, 1), pinned_);
}

}  // namespace wootz
