// Making Buffers and views of them. What moves elements is in transfer.cpp.
#include "device/buffer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "device/layout.h"
#include "device/storage.h"
#include "os/pages.h"

namespace wootz {
namespace {

Extent byte_extent(const Buffer& buffer) {
  return extent_in_bytes(buffer.bit_offset(), buffer.dtype(), buffer.shape(), buffer.strides());
}

void check_axis(const Buffer& buffer, int axis) {
  if (axis < 0 || axis >= buffer.rank()) {
    fail(ErrorKind::Index, "a Buffer of shape {} has no axis {}", shape_to_string(buffer.shape()),
         axis);
  }
}

/// Where position `index` of `axis` starts. An empty view goes nowhere, whatever its strides.
int64_t bit_offset_at(const Buffer& buffer, int axis, int64_t index) {
  if (buffer.num_elements() == 0) return buffer.bit_offset();
  return buffer.bit_offset() + index * buffer.strides()[axis] * size_in_bits(buffer.dtype());
}

}  // namespace

Buffer::Buffer(DType dtype, Sizes shape) : Buffer(dtype, std::move(shape), Device::cpu()) {}

Buffer::Buffer(DType dtype, Sizes shape, const Device& device, bool pinned)
    : storage_(std::make_shared<Storage>(device, checked_size_in_bytes(dtype, shape), pinned)),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(row_major_strides(shape_)) {
  // No copy writes the spare half of the last byte, and it must not reach a file as garbage.
  if (size_in_bits(dtype) < 8 && num_elements() % 2 == 1 && in_host_memory()) bytes().back() = {};
}

Buffer::Buffer(std::shared_ptr<Storage> storage, int64_t bit_offset, DType dtype, Sizes shape,
               Sizes strides)
    : storage_(std::move(storage)),
      bit_offset_(bit_offset),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)) {
  const Extent bits = extent_in_bits(dtype_, shape_, strides_);
  if (bit_offset < -bits.begin || bit_offset > storage_->bytes() * 8 - bits.end) {
    fail(ErrorKind::Value,
         "a {} view of shape {} and strides {} at byte {} does not fit in {} bytes of storage",
         dtype_, shape_to_string(shape_), shape_to_string(strides_), bit_offset / 8,
         storage_->bytes());
  }
  if (bit_offset % 8 != 0 && size_in_bits(dtype_) >= 8) {
    fail(ErrorKind::Value, "a {} view cannot start in the middle of a byte", dtype_);
  }
}

Buffer Buffer::wrap(void* data, DType dtype, Sizes shape, Sizes strides,
                    std::shared_ptr<void> owner, bool read_only) {
  const Extent extent = extent_in_bytes(0, dtype, shape, strides);
  if (data == nullptr && extent.size() > 0) {
    fail(ErrorKind::Value, "a tensor of shape {} has a null data pointer", shape_to_string(shape));
  }
  std::byte* lowest = static_cast<std::byte*>(data) + extent.begin;
  Buffer buffer;
  buffer.storage_ = std::make_shared<Storage>(Storage::Foreign{.memory = {lowest, lowest},
                                                               .bytes = extent.size(),
                                                               .owner = std::move(owner),
                                                               .read_only = read_only});
  buffer.bit_offset_ = -extent.begin * 8;
  buffer.dtype_ = dtype;
  buffer.shape_ = std::move(shape);
  buffer.strides_ = std::move(strides);
  return buffer;
}

int64_t Buffer::num_elements() const {
  int64_t count = 1;
  for (const int64_t size : shape_) count *= size;
  return count;
}

int64_t Buffer::size_in_bytes() const { return (num_elements() * size_in_bits(dtype_) + 7) / 8; }

bool Buffer::is_contiguous() const {
  int64_t expected = 1;
  for (size_t d = shape_.size(); d-- > 0;) {
    if (shape_[d] != 1 && strides_[d] != expected) return num_elements() == 0;
    expected *= shape_[d];
  }
  return true;
}

Device Buffer::device() const { return storage_->device(); }
bool Buffer::pinned() const { return storage_->pinned(); }
bool Buffer::read_only() const { return storage_->read_only(); }
bool Buffer::in_host_memory() const { return storage_->in_host_memory(); }

std::byte* Buffer::data() const {
  if (!defined()) return nullptr;
  if (!in_host_memory()) {
    fail(ErrorKind::Value, "the Buffer is on {}, not in host memory; copy it with to(CPU())",
         device());
  }
  return storage_->memory().host + bit_offset_ / 8;
}

std::span<std::byte> Buffer::bytes() const {
  WOOTZ_ASSERT(is_contiguous() && bit_offset_ % 8 == 0);
  return {data(), static_cast<size_t>(size_in_bytes())};
}

bool Buffer::same_view(const Buffer& other) const {
  return storage_ == other.storage_ && bit_offset_ == other.bit_offset_ && dtype_ == other.dtype_ &&
         shape_ == other.shape_ && strides_ == other.strides_;
}

bool Buffer::may_overlap(const Buffer& other) const {
  const DeviceMemory& mine = storage_->memory();
  const DeviceMemory& theirs = other.storage_->memory();
  // Separate Storages can cover the same memory, when it was imported twice.
  int64_t distance = 0;
  if (mine.host != nullptr && theirs.host != nullptr) {
    distance = reinterpret_cast<intptr_t>(theirs.host) - reinterpret_cast<intptr_t>(mine.host);
  } else if (device() == other.device() && device().backend().handles_are_addresses()) {
    distance = reinterpret_cast<intptr_t>(theirs.handle) - reinterpret_cast<intptr_t>(mine.handle);
  } else if (mine.handle != theirs.handle || device() != other.device()) {
    return false;
  }
  if (distance >= storage_->bytes() || -distance >= other.storage_->bytes()) return false;
  const Extent a = byte_extent(*this);
  const Extent b = byte_extent(other);
  return std::max(a.begin, b.begin + distance) < std::min(a.end, b.end + distance);
}

Buffer Buffer::reinterpret(int64_t byte_offset, DType dtype, Sizes shape) const {
  if (byte_offset < -storage_->bytes() || byte_offset > storage_->bytes()) {
    fail(ErrorKind::Value, "offset {} lies outside {} bytes of storage", byte_offset,
         storage_->bytes());
  }
  Sizes strides = row_major_strides(shape);
  return {storage_, bit_offset_ + byte_offset * 8, dtype, std::move(shape), std::move(strides)};
}

Buffer Buffer::as_strided(Sizes shape, Sizes strides) const {
  return {storage_, bit_offset_, dtype_, std::move(shape), std::move(strides)};
}

Buffer Buffer::select(int axis, int64_t index) const {
  check_axis(*this, axis);
  const int64_t size = shape_[axis];
  if (index < -size || index >= size) {
    fail(ErrorKind::Index, "index {} is out of range for axis {} of size {}", index, axis, size);
  }
  Buffer result = *this;
  result.bit_offset_ = bit_offset_at(*this, axis, index < 0 ? index + size : index);
  result.shape_.erase(result.shape_.begin() + axis);
  result.strides_.erase(result.strides_.begin() + axis);
  return result;
}

Buffer Buffer::slice(int axis, int64_t start, int64_t count, int64_t step) const {
  check_axis(*this, axis);
  const int64_t size = shape_[axis];
  const __int128 last = start + (static_cast<__int128>(count) - 1) * step;
  if (count < 0 || step == 0 ||
      (count > 0 && (start < 0 || start >= size || last < 0 || last >= size))) {
    fail(ErrorKind::Index, "{} steps of {} from {} do not fit axis {} of size {}", count, step,
         start, axis, size);
  }
  Buffer result = *this;
  result.shape_[axis] = count;
  if (count > 0) result.bit_offset_ = bit_offset_at(*this, axis, start);
  if (count > 1 && num_elements() > 0) result.strides_[axis] *= step;
  return result;
}

Buffer Buffer::broadcast_to(const Sizes& shape) const {
  Sizes strides(shape.size(), 0);
  for (size_t back = 1; back <= shape_.size(); ++back) {
    const size_t own = shape_.size() - back;
    if (back <= shape.size() && shape_[own] == shape[shape.size() - back]) {
      strides[shape.size() - back] = strides_[own];
    } else if (shape_[own] != 1) {
      fail(ErrorKind::Value, "shape {} does not broadcast to {}", shape_to_string(shape_),
           shape_to_string(shape));
    }
  }
  return as_strided(shape, std::move(strides));
}

Buffer Buffer::view(DType dtype) const {
  const int64_t old_bits = size_in_bits(dtype_);
  const int64_t new_bits = size_in_bits(dtype);
  if (old_bits == new_bits) return {storage_, bit_offset_, dtype, shape_, strides_};
  const auto require = [&](bool condition, const char* reason) {
    if (condition) return;
    fail(ErrorKind::Value, "cannot view {} of shape {} as {}: {}", dtype_, shape_to_string(shape_),
         dtype, reason);
  };
  const auto rescale = [&](int64_t& count, const char* reason) {
    const __int128 bits = static_cast<__int128>(count) * old_bits;
    require(bits % new_bits == 0, reason);
    count = static_cast<int64_t>(bits / new_bits);
  };
  require(rank() > 0, "the element sizes differ, and there is no axis to resize");
  Sizes shape = shape_;
  rescale(shape.back(), "the size of the last axis is not a whole number of the new elements");
  if (is_contiguous()) return reinterpret(0, dtype, std::move(shape));

  require(shape_.back() == 1 || strides_.back() == 1, "the last axis is not contiguous");
  Sizes strides = strides_;
  strides.back() = 1;
  for (size_t d = 0; d + 1 < shape.size(); ++d) {
    if (shape[d] > 1) rescale(strides[d], "a stride is not a whole number of the new elements");
  }
  return {storage_, bit_offset_, dtype, std::move(shape), std::move(strides)};
}

Buffer Buffer::view(DType dtype, Sizes shape) const {
  if (shape == shape_ && size_in_bits(dtype) == size_in_bits(dtype_)) return view(dtype);
  const int64_t needed = checked_size_in_bytes(dtype, shape);
  const bool both_packed = size_in_bits(dtype) < 8 && size_in_bits(dtype_) < 8;
  if (needed != size_in_bytes()) {
    fail(ErrorKind::Value, "cannot view {} of shape {} ({} bytes) as {} of shape {} ({} bytes)",
         dtype_, shape_to_string(shape_), size_in_bytes(), dtype, shape_to_string(shape), needed);
  }
  if (!is_contiguous()) {
    fail(ErrorKind::Value, "cannot reshape a Buffer with strides {}; call contiguous() first",
         shape_to_string(strides_));
  }
  Buffer result = reinterpret(0, dtype, std::move(shape));
  if (both_packed && result.num_elements() != num_elements()) {
    fail(ErrorKind::Value, "cannot view {} elements of {} as shape {}", num_elements(), dtype_,
         shape_to_string(result.shape_));
  }
  return result;
}

Buffer Buffer::host_alias() const {
  if (device().is_host()) return *this;
  std::byte* address = storage_->memory().host;
  if (address == nullptr) {
    fail(ErrorKind::NotImplemented,
         "the host cannot address the memory of {}; use a pinned Buffer, or copy with to(CPU())",
         device());
  }
  auto alias = std::make_shared<Storage>(Storage::Foreign{.memory = {address, address},
                                                          .bytes = storage_->bytes(),
                                                          .owner = storage_,
                                                          .read_only = read_only()});
  return {std::move(alias), bit_offset_, dtype_, shape_, strides_};
}

void Buffer::release_pages() const {
  if (!defined() || !storage_->mirrors_file() || num_elements() == 0) return;
  // Rounding outwards is harmless: a neighbour's pages come back from the file too.
  const Extent extent = byte_extent(*this);
  drop_pages(storage_->memory().host + extent.begin, extent.size());
}

}  // namespace wootz
