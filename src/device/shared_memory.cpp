#include "device/shared_memory.h"

#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "device/storage.h"
#include "os/fork.h"
#include "os/host_info.h"

namespace wootz {
namespace {

/// The Storage of each segment that this process has.
struct Registry {
  ForkSafeMutex mutex;
  std::unordered_map<uint64_t, std::weak_ptr<Storage>> storages;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// Gives the Storage that is already known under `id`, or else `storage`.
std::shared_ptr<Storage> enrol(uint64_t id, const std::shared_ptr<Storage>& storage) {
  const std::lock_guard lock(registry().mutex);
  auto& storages = registry().storages;
  std::erase_if(storages, [](const auto& entry) { return entry.second.expired(); });
  if (std::shared_ptr<Storage> known = storages[id].lock()) return known;
  storages[id] = storage;
  return storage;
}

Buffer all_of(std::shared_ptr<Storage> storage) {
  const int64_t bytes = storage->bytes();
  return {std::move(storage), 0, DType::UInt8, {bytes}, {1}};
}

void check_can_move(const Storage& storage) {
  if (!storage.device().is_host() || storage.pinned()) {
    fail(ErrorKind::Value,
         "only the CPU's ordinary memory can be shared, but the Buffer is {} {}; share a copy",
         storage.pinned() ? "pinned for" : "on", storage.device());
  }
  if (storage.mirrors_file() && !storage.read_only()) {
    fail(ErrorKind::Value,
         "writes to this Buffer would no longer reach its file; map the file in each process");
  }
  if (storage.bytes() > usable_memory_bytes()) {
    fail(ErrorKind::Memory, "cannot share {} bytes of storage with {} bytes of memory",
         storage.bytes(), usable_memory_bytes());
  }
}

}  // namespace

void share_memory(const Buffer& buffer) {
  const std::shared_ptr<Storage>& storage = buffer.storage();
  if (storage->segment() != nullptr) return;
  check_can_move(*storage);
  buffer.synchronize();
  const std::shared_ptr<SharedSegment> segment =
      SharedSegment::create({storage->memory().host, static_cast<size_t>(storage->bytes())});
  storage->move_to(segment, /*keep_old_memory=*/storage.use_count() > 1);
  enrol(segment->id(), storage);
}

Buffer open_shared_memory(int descriptor, bool read_only) {
  const std::shared_ptr<SharedSegment> segment = SharedSegment::open(descriptor);
  const auto storage = std::make_shared<Storage>(Storage::Foreign{
      .bytes = static_cast<int64_t>(segment->bytes().size()), .read_only = read_only});
  storage->move_to(segment, /*keep_old_memory=*/false);
  return all_of(enrol(segment->id(), storage));
}

std::optional<Buffer> find_shared_memory(uint64_t id) {
  std::shared_ptr<Storage> storage;
  {
    const std::lock_guard lock(registry().mutex);
    const auto found = registry().storages.find(id);
    if (found != registry().storages.end()) storage = found->second.lock();
  }
  if (!storage) return std::nullopt;
  return all_of(std::move(storage));
}

}  // namespace wootz
