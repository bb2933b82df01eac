// The operations of Buffer that move elements.
#include <cstring>

#include "base/error.h"
#include "runtime/buffer.h"
#include "runtime/device.h"
#include "runtime/host_info.h"
#include "runtime/strided_copy.h"

namespace wootz {

Buffer Buffer::zeros(DType dtype, Sizes shape) {
  Buffer result(dtype, std::move(shape));
  std::memset(result.data(), 0, result.size_in_bytes());
  return result;
}

Buffer Buffer::copy() const {
  Buffer result(dtype_, shape_);
  result.inplace_copy_from(*this);
  return result;
}

void Buffer::inplace_copy_from(const Buffer& source) const {
  if (dtype_ != source.dtype_ || num_elements() != source.num_elements()) {
    fail(ErrorKind::Value, "cannot copy {} of shape {} into {} of shape {}", source.dtype_,
         shape_to_string(source.shape_), dtype_, shape_to_string(shape_));
  }
  if (read_only()) fail(ErrorKind::Value, "the destination of a copy is read-only");
  if (same_view(source)) return;
  if (shape_ != source.shape_ || may_overlap(source)) {
    inplace_copy_from(source.copy().view(dtype_, shape_));
    return;
  }
  copy_strided(host_position(*this), host_position(source),
               CopyLoops(shape_, strides_, source.strides_), dtype_, default_thread_count());
}

void Buffer::synchronize() const {}

}  // namespace wootz
