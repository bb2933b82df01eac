#include "formats/raw_bytes.h"

#include <algorithm>

namespace wootz {

void FieldReader::require_bytes(uint64_t offset, uint64_t bytes, std::string_view what) const {
  const auto size = static_cast<uint64_t>(file_.num_elements());
  if (offset <= size && bytes <= size - offset) return;
  fail(ErrorKind::Value, "'{}' is truncated: {} needs {} bytes at offset {}, but the file has {}",
       name_, what, bytes, offset, size);
}

std::string_view FieldReader::text(uint64_t bytes) {
  require_bytes(position_, bytes, "its header");
  position_ += bytes;
  return {reinterpret_cast<const char*>(file_.data()) + position_ - bytes, bytes};
}

Buffer FieldReader::tensor_at(uint64_t offset, DType dtype, const Sizes& shape) const {
  int64_t bytes = 0;
  try {
    bytes = checked_size_in_bytes(dtype, shape);
  } catch (const Error& error) {
    fail(error.kind(), "'{}' is damaged: {}", name_, error.what());
  }
  require_bytes(offset, bytes, format("{} of shape {}", dtype, shape_to_string(shape)));
  const Buffer view = file_.reinterpret(static_cast<int64_t>(offset), dtype, shape);
  const int alignment = std::min(size_in_bytes(dtype), 8);
  return reinterpret_cast<uintptr_t>(view.data()) % alignment == 0 ? view : host_copy(view);
}

Buffer host_copy(const Buffer& tensor) {
  Buffer copy(tensor.dtype(), tensor.shape());
  copy.inplace_copy_from(tensor);
  copy.synchronize();
  return copy;
}

Buffer as_host_bytes(const Buffer& tensor) {
  const bool whole_bytes =
      tensor.bit_offset() % 8 == 0 && tensor.num_elements() * size_in_bits(tensor.dtype()) % 8 == 0;
  if (!tensor.in_host_memory() || !tensor.is_contiguous() || !whole_bytes) return host_copy(tensor);
  tensor.synchronize();
  return tensor;
}

}  // namespace wootz
