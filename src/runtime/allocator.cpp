#include "runtime/allocator.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"

namespace wootz {
namespace {

// Sizes step by 64 bytes up to 1 KiB, and then eight times for each doubling.
constexpr int kGranuleBits = 6;
constexpr int kStepsPerDoubling = 8;
constexpr int64_t kLargestBlock = int64_t{1} << 60;
/// How far the cache may go above the peak, besides a quarter of it.
constexpr int64_t kCacheHeadroom = int64_t{64} << 20;

constexpr int size_class(int64_t bytes) {
  const auto granules = static_cast<uint64_t>(bytes - 1) >> kGranuleBits;
  const int shift = std::max(static_cast<int>(std::bit_width(granules / kStepsPerDoubling)) - 1, 0);
  return shift * kStepsPerDoubling + static_cast<int>(granules >> shift);
}

constexpr int64_t class_bytes(int size_class) {
  const int shift = std::max(size_class / kStepsPerDoubling - 1, 0);
  return int64_t{size_class - shift * kStepsPerDoubling + 1} << (shift + kGranuleBits);
}

static_assert(class_bytes(size_class(1)) == 64 && class_bytes(size_class(1025)) == 1152 &&
              class_bytes(size_class(kLargestBlock)) == kLargestBlock);

size_t bin_index(int64_t bytes, bool pinned) {
  return 2 * static_cast<size_t>(size_class(bytes)) + (pinned ? 1 : 0);
}

std::string describe_bytes(int64_t bytes) {
  return format("{} bytes ({:.1f} MiB)", bytes, static_cast<double>(bytes) / (1 << 20));
}

}  // namespace

Allocator::Allocator(Backend& backend, std::string device_label)
    : backend_(backend),
      device_label_(std::move(device_label)),
      bins_(bin_index(kLargestBlock, true) + 1) {}

Memory Allocator::allocate(int64_t bytes, bool pinned) {
  WOOTZ_ASSERT(bytes > 0 && bytes <= kLargestBlock);
  const int64_t block_bytes = class_bytes(size_class(bytes));
  const std::lock_guard lock(mutex_);
  Bin& bin = bins_[bin_index(bytes, pinned)];
  Memory memory;
  if (bin.blocks.empty() || (stats_.limit_bytes > 0 && stats_.driver_bytes > stats_.limit_bytes)) {
    memory = allocate_fresh(bytes, block_bytes, pinned);
  } else {
    memory = bin.blocks.back();
    bin.blocks.pop_back();
    ++stats_.cache_hits;
  }
  bin.last_request = ++stats_.allocations;
  stats_.allocated_bytes += block_bytes;
  stats_.peak_allocated_bytes = std::max(stats_.peak_allocated_bytes, stats_.allocated_bytes);
  return memory;
}

Memory Allocator::allocate_fresh(int64_t requested, int64_t bytes, bool pinned) {
  const int64_t needed = stats_.allocated_bytes + bytes;
  const int64_t limit = stats_.limit_bytes > 0 ? stats_.limit_bytes : INT64_MAX;
  const int64_t peak = std::max(stats_.peak_allocated_bytes, needed);
  shrink_to(std::min(limit, peak + peak / 4 + kCacheHeadroom) - bytes);

  std::optional<Memory> memory;
  if (needed <= limit) {
    memory = backend_.allocate(bytes, pinned);
    if (!memory) {
      shrink_to(0);
      memory = backend_.allocate(bytes, pinned);
    }
  }
  if (!memory) {
    ++stats_.failed_allocations;
    fail(ErrorKind::Memory, "{} is out of memory: {} requested with {} in use, and {}",
         device_label_, describe_bytes(requested), describe_bytes(stats_.allocated_bytes),
         needed > limit
             ? format("the memory fraction sets a limit of {}", describe_bytes(limit))
             : format("the recommended most is {}", describe_bytes(backend_.recommended_memory())));
  }
  stats_.driver_bytes += bytes;
  stats_.peak_driver_bytes = std::max(stats_.peak_driver_bytes, stats_.driver_bytes);
  return *memory;
}

void Allocator::free(const Memory& memory, int64_t bytes, bool pinned) noexcept {
  const int64_t block_bytes = class_bytes(size_class(bytes));
  const std::lock_guard lock(mutex_);
  stats_.allocated_bytes -= block_bytes;
  ++stats_.frees;
  try {
    bins_[bin_index(bytes, pinned)].blocks.push_back(memory);
  } catch (const std::bad_alloc&) {
    backend_.free(memory, block_bytes, pinned);
    stats_.driver_bytes -= block_bytes;
  }
}

void Allocator::shrink_to(int64_t bytes) {
  while (stats_.driver_bytes > std::max(bytes, stats_.allocated_bytes)) {
    const auto stalest = std::ranges::min_element(bins_, {}, [](const Bin& bin) {
      return bin.blocks.empty() ? INT64_MAX : bin.last_request;
    });
    const auto index = static_cast<int>(stalest - bins_.begin());
    const int64_t block_bytes = class_bytes(index / 2);
    while (!stalest->blocks.empty() && stats_.driver_bytes > bytes) {
      backend_.free(stalest->blocks.back(), block_bytes, index % 2 == 1);
      stalest->blocks.pop_back();
      stats_.driver_bytes -= block_bytes;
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
