#include "device/backend.h"

#include <algorithm>

#include "device/device_code.h"
#include "device/strided_copy.h"

namespace wootz {
namespace {

/// A host copy of the bytes that one side of a copy spans.
class Window {
 public:
  Window(const DevicePosition& position, const CopyLoops& loops, int64_t CopyLoops::Loop::* stride,
         DType dtype)
      : position_(position) {
    Sizes shape;
    Sizes strides;
    for (const CopyLoops::Loop& loop : loops.loops()) {
      shape.push_back(loop.size);
      strides.push_back(loop.*stride);
    }
    const Extent extent = extent_in_bytes(position.bit_offset, dtype, shape, strides);
    offset_ = extent.begin;
    bytes_ = Buffer(DType::UInt8, {extent.size()});
  }

  void download(Queue& queue) const { queue.read(position_.memory, offset_, bytes_.bytes()); }
  void upload(Queue& queue) const { queue.write(position_.memory, offset_, bytes_.bytes()); }
  HostPosition start() const { return {bytes_.data(), position_.bit_offset - offset_ * 8}; }

 private:
  DevicePosition position_;
  int64_t offset_;
  Buffer bytes_;
};

}  // namespace

void Queue::fill(const DeviceMemory& memory, int64_t offset, int64_t bytes,
                 std::span<const std::byte> pattern) {
  std::vector<std::byte> chunk(std::min<int64_t>(bytes, 1 << 20));
  for (size_t i = 0; i < chunk.size(); ++i) chunk[i] = pattern[i & (pattern.size() - 1)];
  for (int64_t done = 0; done < bytes; done += std::ssize(chunk)) {
    write(memory, offset + done, std::span(chunk).first(std::min(std::ssize(chunk), bytes - done)));
  }
}

void Queue::copy(const DevicePosition& destination, const DevicePosition& source,
                 const CopyLoops& loops, DType dtype) {
  const Window to(destination, loops, &CopyLoops::Loop::destination_stride, dtype);
  const Window from(source, loops, &CopyLoops::Loop::source_stride, dtype);
  from.download(*this);
  // What lies between the destination's elements must come back unchanged.
  if (!loops.is_dense() || size_in_bits(dtype) < 8) to.download(*this);
  copy_strided(to.start(), from.start(), loops, dtype, 1);
  to.upload(*this);
}

std::unique_ptr<DeviceCode> Backend::compile(const std::string& /*source*/,
                                             const std::vector<std::string>& /*include_folders*/) {
  return nullptr;
}

std::unique_ptr<DeviceCode> Backend::compile_generated(const std::string& /*source*/) {
  return nullptr;
}

std::unique_ptr<DeviceCode> Backend::load(std::span<const std::byte> /*binary*/) { return nullptr; }

}  // namespace wootz
