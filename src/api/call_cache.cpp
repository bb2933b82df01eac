#include "api/call_cache.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/overloaded.h"
#include "os/fork.h"

namespace wootz {
namespace {

constexpr size_t kMostCompilations = 1024;

/// Appends all that a compilation depends on to `key`, and the tensors to `inputs`.
void describe(const CallArgument& argument, std::string& key, std::vector<Buffer>& inputs) {
  const auto append = [&](int64_t value) {
    key.append(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  key += static_cast<char>(argument.value.index());
  std::visit(Overloaded{[](std::monostate) {},
                        [&](double value) { append(std::bit_cast<int64_t>(value)); },
                        [&](const std::string& text) {
                          append(std::ssize(text));
                          key += text;
                        },
                        [&](const Buffer& tensor) {
                          append(tensor.rank() * kDTypeCount + static_cast<int>(tensor.dtype()));
                          for (int d = 0; d < tensor.rank(); ++d) append(least_size(argument, d));
                          inputs.push_back(tensor);
                        },
                        [&](const CallArgument::List& items) {
                          append(std::ssize(items));
                          for (const CallArgument& item : items) describe(item, key, inputs);
                        },
                        [&](auto integer) { append(static_cast<int64_t>(integer)); }},
             argument.value);
}

class CompilationCache {
 public:
  std::shared_ptr<const CompiledCall> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.last_use = ++clock_;
    return found->second.compilation;
  }

  void insert(const std::string& key, const std::shared_ptr<const CompiledCall>& compilation) {
    decltype(entries_)::node_type evicted;  // destroyed after the lock is released
    const std::lock_guard lock(mutex_);
    entries_.try_emplace(key, Entry{compilation, ++clock_});
    if (entries_.size() <= kMostCompilations) return;
    evicted = entries_.extract(std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }

 private:
  struct Entry {
    std::shared_ptr<const CompiledCall> compilation;
    uint64_t last_use;
  };

  ForkSafeMutex mutex_;
  std::map<std::string, Entry> entries_;
  uint64_t clock_ = 0;
};

/// That of the tensors which are not in host memory. The others are copied there.
Device device_for(const OperatorCall& call, const std::vector<Buffer>& inputs) {
  Device device = Device::cpu();
  for (const std::vector<Buffer>* tensors : {&inputs, &call.out}) {
    for (const Buffer& tensor : *tensors) {
      if (tensor.in_host_memory()) continue;
      if (!device.is_host() && tensor.device() != device) {
        fail(ErrorKind::Value, "{} got Buffers on both {} and {}; move one with to()", call.name,
             device, tensor.device());
      }
      device = tensor.device();
    }
  }
  return device;
}

}  // namespace

std::shared_ptr<const CompiledCall> compilation_for(const OperatorCall& call,
                                                    std::vector<Buffer>& inputs) {
  static auto* const cache = new CompilationCache;
  std::string key = call.name + '(';
  for (const CallArgument& argument : call.positional) describe(argument, key, inputs);
  for (const auto& [name, argument] : call.keywords) {
    key.append(1, ',').append(name).append(1, '=');
    describe(argument, key, inputs);
  }
  const Device device = device_for(call, inputs);
  if (!device.is_host()) key += format(")on {}", device);
  std::shared_ptr<const CompiledCall> compilation = cache->find(key);
  if (compilation == nullptr) {
    compilation = std::make_shared<const CompiledCall>(compile_call(call, device));
    cache->insert(key, compilation);
  }
  return compilation;
}

}  // namespace wootz
