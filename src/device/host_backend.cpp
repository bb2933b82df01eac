#include "device/host_backend.h"

#include <cstdlib>

#include "os/host_info.h"
#include "os/pages.h"

namespace wootz {
namespace {

/// From this size on, freed blocks go straight back to the OS instead of fragmenting the heap.
constexpr int64_t kSmallestMapping = int64_t{128} << 10;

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
    if (pinned) try_to_lock_pages(data, bytes);
    return DeviceMemory{data, data};
  }

  void free(const DeviceMemory& memory, int64_t bytes, bool pinned) noexcept override {
    if (is_mapped(bytes, pinned)) {
      unmap_anonymous(memory.host, bytes);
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
