#include "execute/host_call.h"

#include <cstring>
#include <map>
#include <memory>
#include <utility>

#include "base/error.h"
#include "device/generator.h"
#include "os/fork.h"

namespace wootz {
namespace {

struct Registry {
  ForkSafeMutex mutex;
  std::map<std::string, std::shared_ptr<const HostCallee>> entries;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void replace_entry(const std::string& name, HostCallee replacement) {
  // The old function is destroyed after the lock is released.
  auto entry =
      replacement.function ? std::make_shared<const HostCallee>(std::move(replacement)) : nullptr;
  const std::lock_guard lock(registry().mutex);
  registry().entries[name].swap(entry);
}

std::shared_ptr<const HostCallee> find_entry(const std::string& name) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().entries.find(name);
  return found != registry().entries.end() ? found->second : nullptr;
}

void draw_seed(const Device& device, std::span<const Buffer> results) {
  WOOTZ_ASSERT(results.size() == 1 && results[0].dtype() == DType::Int64 &&
               results[0].num_elements() == 2);
  const auto [seed, offset] = device.generator().take(1);
  const auto words =
      philox({static_cast<uint32_t>(offset), static_cast<uint32_t>(offset >> 32), 0, 0}, seed);
  std::memcpy(results[0].bytes().data(), words.data(), sizeof(words));
}

}  // namespace

void register_operator(const OperatorSchema& schema, HostFunction function,
                       std::optional<Device> device) {
  replace_entry(schema.name, {std::move(function), schema, device});
}

std::optional<std::string> find_operator_schema(const std::string& name) {
  const std::shared_ptr<const HostCallee> entry = find_entry(name);
  if (!entry || !entry->schema) return std::nullopt;
  return entry->schema->text;
}

std::shared_ptr<const HostCallee> find_host_callee(const std::string& name, const Device& caller) {
  if (name == kDrawSeed) {
    const auto draw = [caller](std::span<const Buffer>, std::span<const Buffer> results) {
      draw_seed(caller, results);
      return HostCallWait();
    };
    return std::make_shared<const HostCallee>(HostCallee{draw});
  }
  if (std::shared_ptr<const HostCallee> entry = find_entry(name)) return entry;
  fail(ErrorKind::NotImplemented,
       "the model calls '{}', which has not been registered; supply it with register_op", name);
}

HostCallWait start_host_call(const std::string& name, std::span<const Buffer> arguments,
                             std::span<const Buffer> results) {
  return find_host_callee(name, Device::cpu())->function(arguments, results);
}

}  // namespace wootz
