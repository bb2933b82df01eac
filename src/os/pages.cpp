#include "os/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <span>
#include <system_error>

#include "base/error.h"
#include "os/host_info.h"
#include "os/memory_file.h"

namespace wootz {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

[[noreturn]] void fail_mapping() {
  fail(errno == ENOMEM ? ErrorKind::Memory : ErrorKind::OS, "cannot map executable code: {}",
       std::generic_category().message(errno));
}

void make_executable(std::span<std::byte> code) {
  if (mprotect(code.data(), code.size(), PROT_READ | PROT_EXEC) == 0) return;
  if (errno != EACCES && errno != EPERM) fail_mapping();
  // Where memory that was writable may not become executable, a new mapping of a file may be.
  const int descriptor = create_memory_file("kernels", code);
  const bool is_mapped =
      descriptor >= 0 && mmap(code.data(), code.size(), PROT_READ | PROT_EXEC,
                              MAP_FIXED | MAP_PRIVATE, descriptor, 0) != MAP_FAILED;
  const int reason = errno;
  if (descriptor >= 0) close(descriptor);
  if (is_mapped) return;
  fail(ErrorKind::OS,
       "cannot map executable code: this process may not make memory executable, as under "
       "systemd's MemoryDenyWriteExecute or an SELinux policy, and a file from memfd_create failed "
       "too ({}); allow either",
       std::generic_category().message(reason));
}

}  // namespace

// The length is not rounded up to a huge page, so a short tail costs only the pages it touches.
std::byte* map_anonymous(int64_t bytes) {
  const int64_t length = round_up_to_page(bytes);
  const int64_t slack = length >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapping =
      mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapping);
  if (slack == 0) return start;
  const auto head = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % kHugePageBytes);
  if (head > 0) munmap(start, head);
  munmap(start + head + length, slack - head);
  prefer_huge_pages(start + head, length);
  return start + head;
}

std::byte* grow_anonymous(std::byte* start, int64_t bytes, int64_t new_bytes) {
  void* mapping =
      mremap(start, round_up_to_page(bytes), round_up_to_page(new_bytes), MREMAP_MAYMOVE);
  if (mapping == MAP_FAILED) return nullptr;
  prefer_huge_pages(static_cast<std::byte*>(mapping), new_bytes);
  return static_cast<std::byte*>(mapping);
}

void unmap_anonymous(std::byte* start, int64_t bytes) { munmap(start, round_up_to_page(bytes)); }

void try_to_lock_pages(std::byte* start, int64_t bytes) { mlock(start, bytes); }

void prefer_huge_pages(std::byte* start, int64_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

void drop_pages(std::byte* start, int64_t bytes) {
  const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(start) % page_bytes());
  madvise(start - lead, bytes + lead, MADV_DONTNEED);
}

void drop_inner_pages(std::byte* start, int64_t bytes) {
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % page_bytes());
  const int64_t pages = (bytes - lead) / page_bytes();
  if (pages > 0) drop_pages(start + lead, pages * page_bytes());
}

std::shared_ptr<std::byte> map_code(size_t bytes, size_t code_bytes,
                                    const std::function<void(std::byte*)>& fill) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_mapping();
  std::shared_ptr<std::byte> image(static_cast<std::byte*>(start),
                                   [bytes](std::byte* address) { munmap(address, bytes); });
  fill(image.get());
  if (mprotect(start, bytes, PROT_READ) != 0) fail_mapping();
  make_executable({image.get(), code_bytes});
  // An ARM core does not fetch instructions through its data cache.
  __builtin___clear_cache(static_cast<char*>(start), static_cast<char*>(start) + code_bytes);
  return image;
}

}  // namespace wootz
