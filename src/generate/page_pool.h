// The memory of a decoder's cache. It grows as pages are taken, and gives back what they leave.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "execute/tensor_view.h"
#include "os/fork.h"
#include "program/program.h"

namespace wootz {

/// The number of a page, which is free again once its last holder has gone. Any thread may drop
/// one.
using Page = std::shared_ptr<const int32_t>;

/// Only the holder of the decoder's lock may call it, since taking a page can move the arrays.
class PagePool : public std::enable_shared_from_this<PagePool> {
 public:
  /// `arrays` are the inputs that have a row for each page. They hold at most `limit` bytes.
  PagePool(std::span<const TensorSpec> arrays, int64_t limit);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;
  ~PagePool();

  /// Both throw a Memory error if there is no room.
  Page allocate();
  Page copy_of(const Page& page);

  int64_t page_bytes() const { return page_bytes_; }
  int64_t held_bytes() const;
  void append_views(std::vector<TensorView>& views) const;

 private:
  struct Array {
    DType dtype = DType::Float32;
    Sizes shape;
    int64_t row_bytes = 0;
    std::byte* start = nullptr;
    int64_t mapped_rows = 0;
  };

  bool try_to_grow(int64_t pages);
  void release(int32_t page) noexcept;

  std::vector<Array> arrays_;
  int64_t page_bytes_ = 0;
  int64_t limit_;
  mutable ForkSafeMutex mutex_;
  int64_t capacity_ = 0;
  /// A heap with the lowest first. It has room for all, so that releasing cannot fail.
  std::vector<int32_t> free_;
};

}  // namespace wootz
