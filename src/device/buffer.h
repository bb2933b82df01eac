#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace wootz {

using Sizes = std::vector<int64_t>;

/// The most axes that a Buffer has, as in PyTorch and NumPy.
inline constexpr int kMaxRank = 64;

class Device;
class Storage;

/// A strided view of shared storage. Copying a Buffer copies the handle, not the elements.
///
/// Operations that move elements go to the current Stream, and are ordered after earlier work on
/// the same storage. The CPU's default stream finishes them before it returns.
class Buffer {
 public:
  Buffer() = default;
  /// Contiguous host memory, 64-byte aligned and not initialised. Large ones use huge pages.
  Buffer(DType dtype, Sizes shape);
  /// Contiguous memory of `device` or, if `pinned`, host memory that it transfers quickly.
  Buffer(DType dtype, Sizes shape, const Device& device, bool pinned = false);
  /// A view that starts `bit_offset` bits into `storage`, and must lie within it.
  Buffer(std::shared_ptr<Storage> storage, int64_t bit_offset, DType dtype, Sizes shape,
         Sizes strides);
  static Buffer zeros(DType dtype, Sizes shape);
  static Buffer zeros(DType dtype, Sizes shape, const Device& device, bool pinned = false);
  /// Host memory that `owner`, which may be null, keeps alive. Strides count elements.
  static Buffer wrap(void* data, DType dtype, Sizes shape, Sizes strides,
                     std::shared_ptr<void> owner, bool read_only = false);

  /// False for a default-constructed Buffer, which supports nothing else.
  bool defined() const { return storage_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Sizes& shape() const { return shape_; }
  const Sizes& strides() const { return strides_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t num_elements() const;
  /// The size of a contiguous copy.
  int64_t size_in_bytes() const;
  bool is_contiguous() const;
  Device device() const;
  bool pinned() const;
  bool read_only() const;
  /// Whether `data()` may be used: the Buffer is on the CPU, or pinned.
  bool in_host_memory() const;
  /// The first element, in host memory. It does not wait for queued work: see `synchronize`.
  std::byte* data() const;
  /// All the bytes of a contiguous Buffer in host memory.
  std::span<std::byte> bytes() const;
  const std::shared_ptr<Storage>& storage() const { return storage_; }
  int64_t bit_offset() const { return bit_offset_; }

  /// Whether both are the same view of the same storage.
  bool same_view(const Buffer& other) const;
  /// Whether the spans of memory from the lowest to the highest element of each intersect.
  bool may_overlap(const Buffer& other) const;

  /// A contiguous tensor that starts `byte_offset` bytes after this one's first element.
  Buffer reinterpret(int64_t byte_offset, DType dtype, Sizes shape) const;
  /// Another view from the same first element.
  Buffer as_strided(Sizes shape, Sizes strides) const;
  /// Drops `axis` by fixing it at `index`, which counts from the end if negative.
  Buffer select(int axis, int64_t index) const;
  /// `count` positions along `axis`, from `start`, `step` apart.
  Buffer slice(int axis, int64_t start, int64_t count, int64_t step = 1) const;
  /// Repeats elements, by NumPy's rules, to fill `shape`.
  Buffer broadcast_to(const Sizes& shape) const;
  /// The same bytes as another dtype. The last axis is resized.
  Buffer view(DType dtype) const;
  /// The bytes of a contiguous Buffer as another dtype and shape of the same total size.
  Buffer view(DType dtype, Sizes shape) const;
  /// A CPU Buffer over this memory, if the host can address it. The caller orders the accesses.
  Buffer host_alias() const;

  /// A contiguous copy on the same device.
  Buffer copy() const;
  /// This Buffer if it is on `device` already, and otherwise a contiguous copy there.
  Buffer to(const Device& device) const;
  /// A contiguous copy with each element converted; see base/convert.h.
  Buffer astype(DType dtype) const;
  /// Copies the elements in row-major order. The dtypes and element counts must be equal; strides
  /// and devices may differ, and the two may overlap.
  void inplace_copy_from(const Buffer& source) const;
  /// Waits for the queued work that uses this storage, and raises its error if it failed.
  void synchronize() const;

  /// Lets the OS drop this view's pages if they mirror a file. The contents stay the same.
  void release_pages() const;

 private:
  std::shared_ptr<Storage> storage_;
  int64_t bit_offset_ = 0;
  DType dtype_ = DType::Float32;
  Sizes shape_;
  Sizes strides_;
};

/// Row-major strides, in elements.
Sizes row_major_strides(std::span<const int64_t> shape);
/// The bytes of a contiguous tensor. Throws if a size is negative or the total overflows.
int64_t checked_size_in_bytes(DType dtype, std::span<const int64_t> shape);
/// Such as "[2, 3]".
std::string shape_to_string(std::span<const int64_t> shape);

}  // namespace wootz
