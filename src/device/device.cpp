#include "device/device.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "device/allocator.h"
#include "device/generator.h"
#include "device/host_backend.h"
#include "device/retention.h"
#include "device/stream.h"
#include "device/timeline.h"

namespace wootz {
namespace {

struct OpenDevices {
  ForkSafeMutex mutex;
  std::vector<Device> devices;
  std::optional<uint64_t> seed;
};

OpenDevices& open_devices() {
  static auto* const instance = new OpenDevices;
  return *instance;
}

}  // namespace

struct Device::State {
  std::string kind;
  int index;
  std::unique_ptr<Backend> backend;
  std::string name = backend->name();
  bool is_host = kind == "cpu";
  bool survives_fork = backend->survives_fork();
  int opened_at_depth = fork_depth();
  Allocator allocator{*backend, format("{}:{}", kind, index)};
  Generator generator;
  std::shared_ptr<Timeline> default_timeline;
};

Device Device::cpu() {
  static const Device device = open("cpu", 0, make_host_backend());
  return device;
}

Device Device::open(std::string kind, int index, std::unique_ptr<Backend> backend) {
  const Device device(new State{std::move(kind), index, std::move(backend)});
  device.state_->default_timeline = Timeline::create(device, /*is_default=*/true);
  OpenDevices& all = open_devices();
  std::unique_lock lock(all.mutex);
  all.devices.push_back(device);
  const std::optional<uint64_t> seed = all.seed;
  lock.unlock();
  if (seed) device.generator().set_state({*seed, 0});
  return device;
}

std::vector<Device> Device::in_use() {
  cpu();
  const std::lock_guard lock(open_devices().mutex);
  std::vector<Device> devices = open_devices().devices;
  std::erase_if(devices, [](const Device& device) { return !device.is_usable(); });
  return devices;
}

const std::string& Device::kind() const { return state_->kind; }
int Device::index() const { return state_->index; }
const std::string& Device::name() const { return state_->name; }
bool Device::is_host() const { return state_->is_host; }

bool Device::is_usable() const {
  return state_->survives_fork || state_->opened_at_depth == fork_depth();
}

void Device::require_usable() const {
  if (is_usable()) return;
  fail(ErrorKind::Runtime,
       "{} cannot be used in a forked child, because its driver was started in the parent; start "
       "processes with the 'spawn' method",
       *this);
}

Stream Device::default_stream() const { return Stream(state_->default_timeline); }

void Device::synchronize() const {
  require_usable();
  Timeline::wait_for_device(*this, Timeline::Errors::Raise);
}

MemoryStats Device::stats() const { return allocator().stats(); }
int64_t Device::recommended_max_memory() const { return backend().recommended_memory(); }

void Device::empty_cache() const {
  require_usable();
  empty_idle_workspaces(*this);
  Timeline::wait_for_device(*this, Timeline::Errors::Keep);
  allocator().empty_cache();
}

void Device::set_memory_fraction(double fraction) const {
  const bool in_range = fraction >= 0 && fraction <= 2;
  if (!in_range)
    fail(ErrorKind::Value, "the memory fraction must be from 0 to 2, not {}", fraction);
  const double bytes = fraction * static_cast<double>(recommended_max_memory());
  allocator().set_limit(fraction == 0 ? 0 : static_cast<int64_t>(std::clamp(bytes, 1.0, 0x1p62)));
}

Generator& Device::generator() const { return state_->generator; }
Allocator& Device::allocator() const { return state_->allocator; }

Backend& Device::backend() const {
  require_usable();
  return *state_->backend;
}

std::string to_string(const Device& device) {
  return format("{}:{}", device.kind(), device.index());
}

void seed_all_devices(uint64_t seed) {
  {
    const std::lock_guard lock(open_devices().mutex);
    open_devices().seed = seed;
  }
  for (const Device& device : Device::in_use()) device.generator().set_state({seed, 0});
}

}  // namespace wootz
