#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/dtype.h"

namespace wootz {

using Sizes = std::vector<int64_t>;

class Storage;

/// A strided view of shared storage. Copying a Buffer copies the handle, not the elements.
class Buffer {
 public:
  Buffer() = default;
  /// Contiguous host memory, 64-byte aligned and not initialised. Large ones use huge pages.
  Buffer(DType dtype, Sizes shape);
  /// Host memory that `owner` keeps alive. Strides count elements.
  static Buffer wrap(void* data, DType dtype, Sizes shape, Sizes strides,
                     std::shared_ptr<void> owner);

  DType dtype() const { return dtype_; }
  const Sizes& shape() const { return shape_; }
  const Sizes& strides() const { return strides_; }
  int64_t num_elements() const;
  bool is_contiguous() const;
  /// The first element, in host memory.
  std::byte* data() const;
  /// Whether both are the same view of the same storage.
  bool same_view(const Buffer& other) const;

  /// A contiguous tensor that starts `byte_offset` bytes after this one's first element.
  Buffer reinterpret(int64_t byte_offset, DType dtype, Sizes shape) const;
  /// Lets the OS drop this view's pages if they mirror a file. The contents stay the same.
  void release_pages() const;

 private:
  std::shared_ptr<Storage> storage_;
  int64_t byte_offset_ = 0;
  DType dtype_ = DType::Float32;
  Sizes shape_;
  Sizes strides_;
};

}  // namespace wootz
