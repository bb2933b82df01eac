#include "execute/gpu/weight_copies.h"

#include <map>
#include <optional>
#include <tuple>

#include "device/storage.h"
#include "device/stream.h"
#include "execute/tensor_checker.h"
#include "os/fork.h"
#include "os/interrupt.h"

namespace wootz::gpu {
namespace {

/// It keeps neither a weight nor its copy alive.
class Copies {
 public:
  using Key = std::tuple<const Backend*, const std::byte*, int64_t>;

  /// Null if the weight that was uploaded has gone, since another may now have its address.
  std::shared_ptr<Storage> find(const Key& key) const {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end() || found->second.weight.expired()) return nullptr;
    return found->second.copy.lock();
  }

  void add(const Key& key, const Buffer& weight, const Buffer& copy) {
    const std::lock_guard lock(mutex_);
    entries_[key] = {weight.storage(), copy.storage()};
  }

  void forget_expired() {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const auto& entry) { return entry.second.copy.expired(); });
  }

 private:
  struct Entry {
    std::weak_ptr<Storage> weight;
    std::weak_ptr<Storage> copy;
  };

  mutable ForkSafeMutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace

std::vector<Buffer> upload_weights(std::span<const Buffer> weights, const Device& device) {
  static Copies& known = *new Copies();  // Models may outlive the statics.
  known.forget_expired();
  std::vector<Buffer> copies;
  // On its own stream, a load neither waits for other work nor raises that work's error.
  std::optional<Stream> stream;
  for (const Buffer& weight : weights) {
    const int64_t bytes = bytes_needed(weight.dtype(), weight.shape(), weight.strides());
    const Copies::Key key{&device.backend(), weight.data(), bytes};
    if (std::shared_ptr<Storage> storage = known.find(key)) {
      copies.emplace_back(std::move(storage), 0, DType::UInt8, Sizes{bytes}, Sizes{1});
      continue;
    }
    check_interrupt();
    const Buffer& copy = copies.emplace_back(DType::UInt8, Sizes{bytes}, device);
    const StreamScope current(stream ? *stream : stream.emplace(device));
    copy.inplace_copy_from(weight.reinterpret(0, DType::UInt8, {bytes}));
    // A Buffer that has been waited for no longer keeps the stream.
    copy.synchronize();
    weight.synchronize();
    weight.release_pages();
    known.add(key, weight, copy);
  }
  return copies;
}

}  // namespace wootz::gpu
