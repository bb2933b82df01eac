#include "runtime/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "runtime/fork.h"
#include "runtime/host_info.h"
#include "runtime/memory_file.h"
#include "runtime/storage.h"

namespace wootz {
namespace {

/// With its size sealed, no process can make another's mapping fault.
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW;

[[noreturn]] void fail_to(const char* action, int code = errno) {
  fail(code == ENOMEM || code == ENOSPC ? ErrorKind::Memory : ErrorKind::OS,
       "cannot {} shared memory: {}{}", action, std::generic_category().message(code),
       code == EMFILE ? "; each shared storage holds a descriptor, so raise `ulimit -n`, or share "
                        "views of fewer Buffers"
                      : "");
}

[[noreturn]] void close_and_fail_to(const char* action, int descriptor) {
  const int code = errno;
  close(descriptor);
  fail_to(action, code);
}

/// A mapping cannot be empty.
size_t mapped_length(size_t bytes) { return std::max<size_t>(bytes, 1); }

std::shared_ptr<SharedSegment> segment_with(std::span<const std::byte> contents) {
  const int descriptor = create_memory_file("wootz", contents);
  if (descriptor < 0) fail_to("create");
  if (fcntl(descriptor, F_ADD_SEALS, kSeals) != 0) close_and_fail_to("seal", descriptor);
  return std::make_shared<SharedSegment>(descriptor);
}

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

SharedSegment::SharedSegment(int descriptor) : descriptor_(descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) close_and_fail_to("examine", descriptor);
  const auto size = static_cast<size_t>(status.st_size);
  // Writable even under a read-only Buffer, since PyTorch ignores that flag.
  void* mapping =
      mmap(nullptr, mapped_length(size), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (mapping == MAP_FAILED) close_and_fail_to("map", descriptor);
  id_ = status.st_ino;
  bytes_ = {static_cast<std::byte*>(mapping), size};
}

SharedSegment::~SharedSegment() {
  munmap(bytes_.data(), mapped_length(bytes_.size()));
  close(descriptor_);
}

void share_memory(const Buffer& buffer) {
  const std::shared_ptr<Storage>& storage = buffer.storage();
  if (storage->segment() != nullptr) return;
  check_can_move(*storage);
  buffer.synchronize();
  const std::shared_ptr<SharedSegment> segment =
      segment_with({storage->memory().host, static_cast<size_t>(storage->bytes())});
  storage->move_to(segment, /*keep_old_memory=*/storage.use_count() > 1);
  enrol(segment->id(), storage);
}

Buffer open_shared_memory(int descriptor, bool read_only) {
  const int own = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (own < 0) fail_to("open");
  // The kernel may have added seals of its own.
  if (const int seals = fcntl(own, F_GET_SEALS); seals < 0 || (seals & kSeals) != kSeals) {
    close(own);
    fail(ErrorKind::Value, "descriptor {} is not the shared memory of a Buffer", descriptor);
  }
  const auto segment = std::make_shared<SharedSegment>(own);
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
