#include "runtime/allocator.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"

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

std::string describe_bytes(int64_t bytes) {
  return format("{} bytes ({:.1f} MiB)", bytes, static_cast<double>(bytes) / (1 << 20));
}

}  // namespace

Allocator::Allocator(Backend& backend, std::string device_label)
    : backend_(backend),
      device_label_(std::move(device_label)),
      bins_(size_t{2} * (size_class(kLargestBlock) + kStepsPerDoubling + 1)) {}

Allocator::Bin& Allocator::bin(int size_class, bool pinned) {
  return bins_[2 * size_class + (pinned ? 1 : 0)];
}

Block Allocator::allocate(int64_t bytes, bool pinned) {
  if (bytes < 0 || bytes > kLargestBlock) {
    fail(ErrorKind::Memory, "{} cannot allocate {} bytes", device_label_, bytes);
  }
  Block block{.requested = std::max((bytes + kGranule - 1) & -kGranule, kGranule),
              .pinned = pinned};
  const std::lock_guard lock(mutex_);
  if (!take_cached(block)) take_fresh(block, bytes);
  bin(size_class(block.capacity), pinned).last_use = ++stats_.allocations;
  stats_.allocated_bytes += block.requested;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  return block;
}

bool Allocator::take_cached(Block& block) {
  const int wanted = size_class(block.requested);
  // Under a limit, a block that is larger than needed would use up what the limit allows.
  const int last = wanted + (stats_.limit_bytes > 0 ? 0 : reach(block.requested));
  for (int size = wanted; size <= last; ++size) {
    std::vector<Memory>& cached = bin(size, block.pinned).blocks;
    if (cached.empty()) continue;
    block.memory = cached.back();
    block.capacity = class_bytes(size);
    cached.pop_back();
    stats_.cached_bytes -= block.capacity;
    ++stats_.cache_hits;
    return true;
  }
  return false;
}

void Allocator::take_fresh(Block& block, int64_t bytes) {
  const int wanted = size_class(block.requested);
  block.capacity = class_bytes(wanted);
  for (int size = wanted - 1; size >= wanted - reach(block.requested / 2); --size) {
    if (bin(size, block.pinned).blocks.empty()) continue;
    evict_one(size, block.pinned);
    break;
  }
  const int64_t needed = stats_.driver_bytes - stats_.cached_bytes + block.capacity;
  const int64_t limit = stats_.limit_bytes > 0 ? stats_.limit_bytes : INT64_MAX;
  const int64_t peak = std::max(stats_.peak_allocated_bytes, needed);
  shrink_to(std::min(limit, peak + peak / 4 + kCacheHeadroom) - block.capacity);

  std::optional<Memory> memory;
  if (needed <= limit) {
    memory = backend_.allocate(block.capacity, block.pinned);
    if (!memory) {
      shrink_to(0);
      memory = backend_.allocate(block.capacity, block.pinned);
    }
  }
  if (!memory) {
    ++stats_.failed_allocations;
    fail(ErrorKind::Memory, "{} is out of memory: {} requested with {} in use, and {}",
         device_label_, describe_bytes(bytes), describe_bytes(stats_.allocated_bytes),
         needed > limit
             ? format("the memory fraction sets a limit of {}", describe_bytes(limit))
             : format("the recommended most is {}", describe_bytes(backend_.recommended_memory())));
  }
  block.memory = *memory;
  stats_.driver_bytes += block.capacity;
  stats_.peak_driver_bytes = std::max(stats_.peak_driver_bytes, stats_.driver_bytes);
}

void Allocator::recycle(const Block& block) noexcept {
  try {
    const std::lock_guard lock(mutex_);
    bin(size_class(block.capacity), block.pinned).blocks.push_back(block.memory);
    stats_.cached_bytes += block.capacity;
    stats_.allocated_bytes -= block.requested;
    ++stats_.frees;
    if (stats_.limit_bytes > 0) shrink_to(stats_.limit_bytes);
  } catch (const std::bad_alloc&) {
    discard(block);
  }
}

void Allocator::discard(const Block& block) noexcept {
  const std::lock_guard lock(mutex_);
  backend_.free(block.memory, block.capacity, block.pinned);
  stats_.driver_bytes -= block.capacity;
  stats_.allocated_bytes -= block.requested;
  ++stats_.frees;
}

void Allocator::evict_one(int size_class, bool pinned) {
  std::vector<Memory>& cached = bin(size_class, pinned).blocks;
  backend_.free(cached.back(), class_bytes(size_class), pinned);
  cached.pop_back();
  stats_.cached_bytes -= class_bytes(size_class);
  stats_.driver_bytes -= class_bytes(size_class);
}

void Allocator::shrink_to(int64_t bytes) {
  while (stats_.driver_bytes > bytes && stats_.cached_bytes > 0) {
    const auto stalest = std::ranges::min_element(
        bins_, {}, [](const Bin& bin) { return bin.blocks.empty() ? INT64_MAX : bin.last_use; });
    const auto index = static_cast<int>(stalest - bins_.begin());
    while (!stalest->blocks.empty() && stats_.driver_bytes > bytes) {
      evict_one(index / 2, index % 2 == 1);
    }
  }
}

void Allocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  shrink_to(0);
}

void Allocator::set_limit(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  stats_.limit_bytes = bytes;
  if (bytes > 0) shrink_to(bytes);
}

MemoryStats Allocator::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace wootz
