// What the readers and writers of tensor files share.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "device/buffer.h"

namespace wootz {

static_assert(std::endian::native == std::endian::little);

/// Reads little-endian fields in turn, and says so if the file ends early.
class FieldReader {
 public:
  /// `file` is a vector of bytes; `name` is what errors call it. Both must outlive the reader.
  FieldReader(const Buffer& file, const std::string& name) : file_(file), name_(name) {}

  uint64_t position() const { return position_; }
  std::string_view text(uint64_t bytes);
  template <class Integer>
  Integer integer() {
    Integer value = 0;
    std::memcpy(&value, text(sizeof(value)).data(), sizeof(value));
    return value;
  }
  /// The contiguous, writable tensor at `offset`: a view of the file, or a copy if that would be
  /// read-only or misaligned.
  Buffer tensor_at(uint64_t offset, DType dtype, const Sizes& shape) const;

 private:
  void require_bytes(uint64_t offset, uint64_t bytes, std::string_view what) const;

  const Buffer& file_;
  const std::string& name_;
  uint64_t position_ = 0;
};

template <class... Integers>
void append_integers(std::string& bytes, Integers... values) {
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
}

/// Of the `most` threads, as many as are worth waking to read that many bytes.
int threads_to_read(int64_t bytes, int most);
/// Calls `use` with each piece of a vector of bytes and its offset. If they are a mapped file, a
/// piece's pages are given up afterwards, so that reading it all takes little memory.
void for_each_piece(const Buffer& bytes, const std::function<void(const Buffer&, int64_t)>& use);
/// A copy of a vector of bytes, made in that way.
Buffer copy_by_pieces(const Buffer& bytes);

/// A contiguous copy on the CPU that is ready to read.
Buffer host_copy(const Buffer& tensor);
/// The same, but the tensor itself where that will do.
Buffer as_host_bytes(const Buffer& tensor);

}  // namespace wootz
