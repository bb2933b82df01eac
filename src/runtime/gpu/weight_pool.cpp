#include "runtime/gpu/weight_pool.h"

#include "runtime/interrupt.h"
#include "runtime/storage.h"
#include "runtime/stream.h"
#include "runtime/tensor_checker.h"

namespace wootz::gpu {

std::vector<Buffer> WeightPool::upload(std::span<const Buffer> weights, const Device& device) {
  // On its own stream, a load neither waits for other work nor raises that work's error.
  const Stream stream(device);
  const StreamScope current(stream);
  std::vector<Buffer> copies;
  for (const Buffer& weight : weights) {
    const int64_t bytes = bytes_needed(weight.dtype(), weight.shape(), weight.strides());
    Buffer& copy = copies_[{weight.data(), bytes}];
    if (!copy.defined()) {
      check_interrupt();
      copy = Buffer(DType::UInt8, {bytes}, device);
      copy.inplace_copy_from(weight.reinterpret(0, DType::UInt8, {bytes}));
      if (weight.storage()->mirrors_file()) {
        stream.synchronize();
        weight.release_pages();
      }
    }
    copies.push_back(copy);
  }
  stream.synchronize();
  return copies;
}

}  // namespace wootz::gpu
