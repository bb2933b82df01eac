#include "runtime/host_call.h"

#include <map>
#include <memory>
#include <utility>

#include "base/error.h"
#include "runtime/fork.h"

namespace wootz {
namespace {

struct Registry {
  ForkSafeMutex mutex;
  std::map<std::string, std::shared_ptr<const HostFunction>> functions;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

void register_host_function(const std::string& name, HostFunction function) {
  // The old function is destroyed after the lock is released.
  auto entry = function ? std::make_shared<const HostFunction>(std::move(function)) : nullptr;
  const std::lock_guard lock(registry().mutex);
  registry().functions[name].swap(entry);
}

HostCallWait start_host_call(const std::string& name, std::span<const Buffer> arguments,
                             std::span<const Buffer> results) {
  std::shared_ptr<const HostFunction> function;
  {
    const std::lock_guard lock(registry().mutex);
    const auto found = registry().functions.find(name);
    if (found != registry().functions.end()) function = found->second;
  }
  if (!function) {
    fail(ErrorKind::NotImplemented, "the model calls '{}', which has not been registered", name);
  }
  return (*function)(arguments, results);
}

}  // namespace wootz
