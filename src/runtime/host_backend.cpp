#include "runtime/host_backend.h"

#include <sys/mman.h>

#include <cstdlib>

#include "runtime/host_info.h"

namespace wootz {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;
/// From this size on, freed blocks go straight back to the OS instead of fragmenting the heap.
constexpr int64_t kSmallestMapping = int64_t{128} << 10;

/// The length is not rounded up to a huge page, so a short tail costs only the pages it touches.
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
  madvise(start + head, length, MADV_HUGEPAGE);
  return start + head;
}

class HostBackend final : public Backend {
 public:
  std::string name() const override { return cpu_model_name(); }
  int64_t recommended_memory() const override { return usable_memory_bytes(); }
  bool survives_fork() const override { return true; }
  /// Work on host memory needs no Queue.
  std::unique_ptr<Queue> open_queue() override { return nullptr; }

  std::optional<DeviceMemory> allocate(int64_t bytes, bool pinned) override {
    std::byte* data = is_mapped(bytes, pinned)
                          ? map_anonymous(bytes)
                          : static_cast<std::byte*>(std::aligned_alloc(64, (bytes + 63) / 64 * 64));
    if (data == nullptr) return std::nullopt;
    // Past RLIMIT_MEMLOCK the pages stay swappable, which costs a CPU nothing in correctness.
    if (pinned) mlock(data, bytes);
    return DeviceMemory{data, data};
  }

  void free(const DeviceMemory& memory, int64_t bytes, bool pinned) noexcept override {
    if (is_mapped(bytes, pinned)) {
      munmap(memory.host, round_up_to_page(bytes));
    } else {
      std::free(memory.host);
    }
  }

 private:
  static bool is_mapped(int64_t bytes, bool pinned) { return pinned || bytes >= kSmallestMapping; }
};

}  // namespace

std::unique_ptr<Backend> make_host_backend() { return std::make_unique<HostBackend>(); }

}  // namespace wootz
