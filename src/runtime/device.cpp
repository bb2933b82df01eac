#include "runtime/device.h"

#include "base/format.h"
#include "runtime/allocator.h"
#include "runtime/host_backend.h"

namespace wootz {

struct Device::State {
  std::string kind = "cpu";
  int index = 0;
  std::unique_ptr<Backend> backend = make_host_backend();
  Allocator allocator{*backend, "cpu:0"};
};

Device Device::cpu() {
  static auto* const state = new State;
  return Device(state);
}

const std::string& Device::kind() const { return state_->kind; }
int Device::index() const { return state_->index; }
std::string Device::name() const { return backend().name(); }
bool Device::is_host() const { return *this == cpu(); }
MemoryStats Device::stats() const { return allocator().stats(); }
void Device::empty_cache() const { allocator().empty_cache(); }
Backend& Device::backend() const { return *state_->backend; }
Allocator& Device::allocator() const { return state_->allocator; }

std::string to_string(const Device& device) {
  return format("{}:{}", device.kind(), device.index());
}

}  // namespace wootz
