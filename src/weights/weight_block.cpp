#include "weights/weight_block.h"

#include <memory>

#include "device/storage.h"
#include "os/pages.h"
#include "target/kernel_abi.h"

namespace wootz {

std::vector<Buffer> allocate_together(std::span<const TensorType> types) {
  std::vector<int64_t> offsets{0};
  for (const auto& [dtype, shape] : types) {
    const int64_t bytes = checked_size_in_bytes(dtype, shape);
    offsets.push_back(offsets.back() +
                      (bytes + kKernelAlignment - 1) / kKernelAlignment * kKernelAlignment);
  }
  const Buffer block(DType::UInt8, {offsets.back()});
  // Without its pages it would be no quicker to use again than a new one.
  block.storage()->bypass_cache();
  std::vector<Buffer> tensors;
  for (const auto& [dtype, shape] : types) {
    std::byte* start = block.data() + offsets[tensors.size()];
    const int64_t bytes = checked_size_in_bytes(dtype, shape);
    const std::shared_ptr<std::byte> part(
        start, [block, bytes](std::byte* first) { drop_inner_pages(first, bytes); });
    tensors.push_back(Buffer::wrap(start, dtype, shape, row_major_strides(shape), part));
  }
  return tensors;
}

}  // namespace wootz
