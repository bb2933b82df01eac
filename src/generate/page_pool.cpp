#include "generate/page_pool.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>

#include "base/error.h"
#include "base/paged_cache.h"
#include "os/pages.h"

namespace wootz {

PagePool::PagePool(std::span<const TensorSpec> arrays, int64_t limit) : limit_(limit) {
  for (const TensorSpec& spec : arrays) {
    Array& array = arrays_.emplace_back(Array{spec.dtype, {1}});
    for (const Sym& size : std::span(spec.shape).subspan(1)) array.shape.push_back(size.offset());
    array.row_bytes = checked_size_in_bytes(array.dtype, array.shape);
    page_bytes_ += array.row_bytes;
  }
}

PagePool::~PagePool() {
  for (const Array& array : arrays_) {
    if (array.start != nullptr) unmap_anonymous(array.start, array.mapped_rows * array.row_bytes);
  }
}

bool PagePool::try_to_grow(int64_t pages) {
  if (pages > std::numeric_limits<int32_t>::max()) return false;
  free_.reserve(pages);
  for (Array& array : arrays_) {
    if (array.mapped_rows >= pages) continue;
    const int64_t bytes = pages * array.row_bytes;
    std::byte* start =
        array.start == nullptr
            ? map_anonymous(bytes)
            : grow_anonymous(array.start, array.mapped_rows * array.row_bytes, bytes);
    if (start == nullptr) return false;
    array.start = start;
    array.mapped_rows = pages;
  }
  for (Array& array : arrays_) array.shape[0] = pages;
  while (capacity_ < pages) free_.push_back(static_cast<int32_t>(capacity_++));
  return true;
}

Page PagePool::allocate() {
  auto number = std::make_unique<int32_t>();
  {
    const std::lock_guard lock(mutex_);
    const int64_t held = capacity_ - std::ssize(free_);
    if ((held + 1) * page_bytes_ > limit_) {
      fail(ErrorKind::Memory,
           "the cache is full: it holds {} tokens in {} bytes, and max_cache_bytes is {}",
           held * kPageTokens, held * page_bytes_, limit_);
    }
    // Pages cost nothing until they are written, so it grows in large steps if it may.
    if (free_.empty() && !try_to_grow(2 * capacity_ + 1) && !try_to_grow(capacity_ + 1)) {
      fail(ErrorKind::Memory, "out of memory for the cache, which holds {} tokens in {} bytes",
           held * kPageTokens, held * page_bytes_);
    }
    std::ranges::pop_heap(free_, std::greater());
    *number = free_.back();
    free_.pop_back();
  }
  return {number.release(), [pool = shared_from_this()](const int32_t* page) {
            pool->release(*page);
            delete page;
          }};
}

Page PagePool::copy_of(const Page& page) {
  Page copy = allocate();
  for (const Array& array : arrays_) {
    std::memcpy(array.start + *copy * array.row_bytes, array.start + *page * array.row_bytes,
                array.row_bytes);
  }
  return copy;
}

void PagePool::release(int32_t page) noexcept {
  const std::lock_guard lock(mutex_);
  for (const Array& array : arrays_) {
    drop_inner_pages(array.start + page * array.row_bytes, array.row_bytes);
  }
  free_.push_back(page);
  std::ranges::push_heap(free_, std::greater());
}

int64_t PagePool::held_bytes() const {
  const std::lock_guard lock(mutex_);
  return (capacity_ - std::ssize(free_)) * page_bytes_;
}

void PagePool::append_views(std::vector<TensorView>& views) const {
  for (const Array& array : arrays_) views.push_back({array.start, array.dtype, array.shape});
}

}  // namespace wootz
