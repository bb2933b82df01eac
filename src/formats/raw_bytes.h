// What the readers and writers of tensor files share.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/error.h"
#include "runtime/buffer.h"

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
  /// The contiguous tensor at `offset`: a view of the file, or a copy if that would be misaligned.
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

/// A contiguous copy on the CPU that is ready to read.
Buffer host_copy(const Buffer& tensor);
/// The same, but the tensor itself where that will do.
Buffer as_host_bytes(const Buffer& tensor);

}  // namespace wootz
