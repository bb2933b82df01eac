#include "os/memory_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

namespace wootz {

int create_memory_file(const char* name, std::span<const std::byte> contents) {
  // MFD_NOEXEC_SEAL, which vm.memfd_noexec may demand, and Linux before 6.3 refuses. It forbids
  // `execve` of the file, and leaves mappings alone.
  constexpr unsigned kNoExecSeal = 8;
  constexpr unsigned kFlags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  int descriptor = memfd_create(name, kFlags | kNoExecSeal);
  if (descriptor < 0 && errno == EINVAL) descriptor = memfd_create(name, kFlags);
  if (descriptor < 0) return -1;
  // `write` reports a lack of memory, where a store to a mapping would raise SIGBUS.
  while (!contents.empty()) {
    const ssize_t written = write(descriptor, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) {
      const int code = errno;
      close(descriptor);
      errno = code;
      return -1;
    }
    if (written > 0) contents = contents.subspan(written);
  }
  return descriptor;
}

}  // namespace wootz
