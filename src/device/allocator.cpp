#include "device/allocator.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"

#ifdef WOOTZ_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

namespace wootz {
namespace {

// Sizes step by 64 bytes up to 1 KiB, and then eight times for each doubling.
constexpr int64_t kGranule = 64;
constexpr int kStepsPerDoubling = 8;
constexpr int64_t kLargestBlock = int64_t{1} << 60;
constexpr int64_t kLargeBlock = int64_t{64} << 10;
/// How far the cache may go above the peak, besides a quarter of it.
constexpr int64_t kCacheHeadroom = int64_t{64} << 20;

constexpr int size_class(int64_t bytes) {
  const auto granules = static_cast<uint64_t>(bytes - 1) / kGranule;
  const int shift = std::max(static_cast<int>(std::bit_width(granules / kStepsPerDoubling)) - 1, 0);
  return shift * kStepsPerDoubling + static_cast<int>(granules >> shift);
}

constexpr int64_t class_bytes(int size_class) {
  const int shift = std::max(size_class / kStepsPerDoubling - 1, 0);
  return (size_class - shift * kStepsPerDoubling + 1) * kGranule << shift;
}

static_assert(class_bytes(size_class(1)) == 64 && class_bytes(size_class(1025)) == 1152 &&
              class_bytes(size_class(kLargestBlock)) == kLargestBlock);

/// How many size classes apart a request and the block that serves it may be.
int reach(int64_t bytes) { return bytes >= kLargeBlock ? kStepsPerDoubling : 0; }

/// Lets AddressSanitizer catch the use of a block that is in the cache.
void set_in_use([[maybe_unused]] const Block& block, [[maybe_unused]] bool in_use) {
#ifdef WOOTZ_SANITIZE
  if (block.memory.host == nullptr) return;
  ASAN_UNPOISON_MEMORY_REGION(block.memory.host, block.capacity);
  if (!in_use) ASAN_POISON_MEMORY_REGION(block.memory.host, block.capacity);
#endif
}

std::string describe_bytes(int64_t bytes) {
  return format("{} bytes ({:.1f} MiB)", bytes, static_cast<double>(bytes) / (1 << 20));
}

}  // namespace

class Allocator::Evicted {
 public:
  explicit Evicted(Backend& backend) : backend_(backend) {}
  Evicted(const Evicted&) = delete;
  Evicted& operator=(const Evicted&) = delete;
  ~Evicted() {
    for (const Block& block : blocks_) backend_.free(block.memory, block.capacity, block.pinned);
  }

  void add(const Block& block) { blocks_.push_back(block); }

 private:
  Backend& backend_;
  std::vector<Block> blocks_;
};

Allocator::Allocator(Backend& backend, std::string device_label)
    : backend_(backend),
      device_label_(std::move(device_label)),
      bins_(size_t{2} * (size_class(kLargestBlock) + kStepsPerDoubling + 1)) {}

Allocator::Bin& Allocator::bin(int size_class, bool pinned) {
  return bins_[2 * size_class + (pinned ? 1 : 0)];
}

Block Allocator::allocate(int64_t bytes, bool pinned, const std::function<void()>& make_room) {
  if (bytes < 0 || bytes > kLargestBlock) {
    fail(ErrorKind::Memory, "{} cannot allocate {} bytes", device_label_, bytes);
  }
  Block block{.requested = std::max((bytes + kGranule - 1) & -kGranule, kGranule),
              .pinned = pinned};
  if (try_allocate(block)) return block;
  if (make_room) make_room();
  empty_cache();
  if (try_allocate(block)) return block;

  const int64_t recommended = backend_.recommended_memory();
  const std::lock_guard lock(mutex_);
  ++stats_.failed_allocations;
  fail(ErrorKind::Memory, "{} is out of memory: {} requested with {} in use, and {}", device_label_,
       describe_bytes(bytes), describe_bytes(stats_.allocated_bytes),
       stats_.limit_bytes > 0
           ? format("the memory fraction sets a limit of {}", describe_bytes(stats_.limit_bytes))
           : format("the recommended most is {}", describe_bytes(recommended)));
}

bool Allocator::try_allocate(Block& block) {
  {
    Evicted evicted(backend_);
    const std::lock_guard lock(mutex_);
    if (take_cached(block)) return true;
    if (!reserve_fresh(block, evicted)) return false;
  }
  std::optional<DeviceMemory> memory;
  try {
    memory = backend_.allocate(block.capacity, block.pinned);
  } catch (...) {
    const std::lock_guard lock(mutex_);
    stats_.driver_bytes -= block.capacity;
    throw;
  }
  const std::lock_guard lock(mutex_);
  if (!memory) {
    stats_.driver_bytes -= block.capacity;
    return false;
  }
  block.memory = *memory;
  stats_.peak_driver_bytes = std::max(stats_.peak_driver_bytes, stats_.driver_bytes);
  count_allocation(block);
  return true;
}

bool Allocator::take_cached(Block& block) {
  const int wanted = size_class(block.requested);
  // Under a limit, a block that is larger than needed would use up what the limit allows.
  const int last = wanted + (stats_.limit_bytes > 0 ? 0 : reach(block.requested));
  for (int size = wanted; size <= last; ++size) {
    std::vector<DeviceMemory>& cached = bin(size, block.pinned).blocks;
    if (cached.empty()) continue;
    block.memory = cached.back();
    block.capacity = class_bytes(size);
    cached.pop_back();
    stats_.cached_bytes -= block.capacity;
    ++stats_.cache_hits;
    count_allocation(block);
    return true;
  }
  return false;
}

bool Allocator::reserve_fresh(Block& block, Evicted& evicted) {
  const int wanted = size_class(block.requested);
  block.capacity = class_bytes(wanted);
  const int64_t needed = stats_.driver_bytes - stats_.cached_bytes + block.capacity;
  const int64_t limit = stats_.limit_bytes > 0 ? stats_.limit_bytes : INT64_MAX;
  if (needed > limit) return false;
  for (int size = wanted - 1; size >= wanted - reach(block.requested / 2); --size) {
    if (bin(size, block.pinned).blocks.empty()) continue;
    evict_one(size, block.pinned, evicted);
    break;
  }
  const int64_t peak = std::max(stats_.peak_allocated_bytes, needed);
  shrink_to(std::min(limit, peak + peak / 4 + kCacheHeadroom) - block.capacity, evicted);
  stats_.driver_bytes += block.capacity;
  return true;
}

void Allocator::count_allocation(const Block& block) {
  set_in_use(block, true);
  bin(size_class(block.capacity), block.pinned).last_use = ++stats_.allocations;
  stats_.allocated_bytes += block.requested;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
}

void Allocator::recycle(const Block& block) noexcept {
  try {
    const std::lock_guard lock(mutex_);
    if (stats_.limit_bytes == 0 || stats_.driver_bytes <= stats_.limit_bytes) {
      bin(size_class(block.capacity), block.pinned).blocks.push_back(block.memory);
      set_in_use(block, false);
      stats_.cached_bytes += block.capacity;
      stats_.allocated_bytes -= block.requested;
      ++stats_.frees;
      return;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is discarded instead
  }
  discard(block);
}

void Allocator::discard(const Block& block) noexcept {
  backend_.free(block.memory, block.capacity, block.pinned);
  const std::lock_guard lock(mutex_);
  stats_.driver_bytes -= block.capacity;
  stats_.allocated_bytes -= block.requested;
  ++stats_.frees;
}

void Allocator::evict_one(int size_class, bool pinned, Evicted& evicted) {
  std::vector<DeviceMemory>& cached = bin(size_class, pinned).blocks;
  const Block block{.memory = cached.back(), .capacity = class_bytes(size_class), .pinned = pinned};
  evicted.add(block);
  set_in_use(block, true);
  cached.pop_back();
  stats_.cached_bytes -= block.capacity;
  stats_.driver_bytes -= block.capacity;
}

void Allocator::shrink_to(int64_t bytes, Evicted& evicted) {
  while (stats_.driver_bytes > bytes && stats_.cached_bytes > 0) {
    const auto stalest = std::ranges::min_element(
        bins_, {}, [](const Bin& bin) { return bin.blocks.empty() ? INT64_MAX : bin.last_use; });
    const auto index = static_cast<int>(stalest - bins_.begin());
    while (!stalest->blocks.empty() && stats_.driver_bytes > bytes) {
      evict_one(index / 2, index % 2 == 1, evicted);
    }
  }
}

void Allocator::empty_cache() {
  Evicted evicted(backend_);
  const std::lock_guard lock(mutex_);
  shrink_to(0, evicted);
}

void Allocator::evict_unused_since(int64_t allocations) noexcept {
  try {
    Evicted evicted(backend_);
    const std::lock_guard lock(mutex_);
    for (int index = 0; index < std::ssize(bins_); ++index) {
      while (!bins_[index].blocks.empty() && bins_[index].last_use <= allocations) {
        evict_one(index / 2, index % 2 == 1, evicted);
      }
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the rest stays in the cache
  }
}

void Allocator::set_limit(int64_t bytes) {
  Evicted evicted(backend_);
  const std::lock_guard lock(mutex_);
  stats_.limit_bytes = bytes;
  if (bytes > 0) shrink_to(bytes, evicted);
}

MemoryStats Allocator::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace wootz
