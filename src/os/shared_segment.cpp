#include "os/shared_segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "os/memory_file.h"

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

}  // namespace

std::shared_ptr<SharedSegment> SharedSegment::create(std::span<const std::byte> contents) {
  const int descriptor = create_memory_file("wootz", contents);
  if (descriptor < 0) fail_to("create");
  if (fcntl(descriptor, F_ADD_SEALS, kSeals) != 0) close_and_fail_to("seal", descriptor);
  return std::make_shared<SharedSegment>(descriptor);
}

std::shared_ptr<SharedSegment> SharedSegment::open(int descriptor) {
  const int own = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (own < 0) fail_to("open");
  // The kernel may have added seals of its own.
  if (const int seals = fcntl(own, F_GET_SEALS); seals < 0 || (seals & kSeals) != kSeals) {
    close(own);
    fail(ErrorKind::Value, "descriptor {} is not the shared memory of a Buffer", descriptor);
  }
  return std::make_shared<SharedSegment>(own);
}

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

}  // namespace wootz
