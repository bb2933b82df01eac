#include "formats/raw_bytes.h"

#include <algorithm>

#include "os/interrupt.h"

namespace wootz {
namespace {

constexpr int64_t kPieceBytes = int64_t{8} << 20;

}  // namespace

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
  Buffer data = file_.reinterpret(static_cast<int64_t>(offset), DType::UInt8, {bytes});
  const int alignment = std::min(size_in_bytes(dtype), 8);
  if (data.read_only() || reinterpret_cast<uintptr_t>(data.data()) % alignment != 0) {
    data = copy_by_pieces(data);
  }
  return data.reinterpret(0, dtype, shape);
}

int threads_to_read(int64_t bytes, int most) {
  return static_cast<int>(std::min<int64_t>(most, 1 + bytes / kPieceBytes));
}

void for_each_piece(const Buffer& bytes, const std::function<void(const Buffer&, int64_t)>& use) {
  for (int64_t offset = 0; offset < bytes.num_elements(); offset += kPieceBytes) {
    check_interrupt();
    const Buffer piece =
        bytes.slice(0, offset, std::min(kPieceBytes, bytes.num_elements() - offset));
    use(piece, offset);
    piece.release_pages();
  }
}

Buffer copy_by_pieces(const Buffer& bytes) {
  Buffer copy(DType::UInt8, bytes.shape());
  for_each_piece(bytes, [&](const Buffer& piece, int64_t offset) {
    copy.slice(0, offset, piece.num_elements()).inplace_copy_from(piece);
    copy.synchronize();
  });
  return copy;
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
