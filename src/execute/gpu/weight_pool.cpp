#include "execute/gpu/weight_pool.h"

#include <optional>

#include "device/stream.h"
#include "execute/tensor_checker.h"
#include "os/interrupt.h"

namespace wootz::gpu {

std::vector<Buffer> WeightPool::upload(std::span<const Buffer> weights, const Device& device) {
  std::vector<Buffer> copies;
  // On its own stream, a load neither waits for other work nor raises that work's error.
  std::optional<Stream> stream;
  for (const Buffer& weight : weights) {
    const int64_t bytes = bytes_needed(weight.dtype(), weight.shape(), weight.strides());
    Buffer& copy = copies_[{weight.data(), bytes}];
    if (!copy.defined()) {
      check_interrupt();
      copy = Buffer(DType::UInt8, {bytes}, device);
      const StreamScope current(stream ? *stream : stream.emplace(device));
      copy.inplace_copy_from(weight.reinterpret(0, DType::UInt8, {bytes}));
      // A Buffer that has been waited for no longer keeps the stream.
      copy.synchronize();
      weight.synchronize();
      weight.release_pages();
    }
    copies.push_back(copy);
  }
  return copies;
}

}  // namespace wootz::gpu
