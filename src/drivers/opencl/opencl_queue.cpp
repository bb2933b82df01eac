#include "drivers/opencl/opencl_queue.h"

#include <array>

#include "device/strided_copy.h"
#include "drivers/opencl/opencl_code.h"

namespace wootz::opencl {
namespace {

constexpr size_t kMostLoops = 8;
/// Fixed, because some drivers compile a kernel again for each group size.
constexpr int64_t kGroupSize = 64;

/// As `Copy` in the kernel's source. Offsets and strides count elements.
struct CopyParameters {
  int64_t count;
  int64_t element_bytes;
  int64_t rank;
  int64_t destination_offset;
  int64_t source_offset;
  std::array<CopyLoops::Loop, kMostLoops> loops;
};

constexpr const char* kCopySource = R"(
typedef struct { long size, to_stride, from_stride; } Loop;
typedef struct { long count, element_bytes, rank, to, from; Loop loops[8]; } Copy;
#define MOVE(T) ((global T*)destination)[to] = ((global const T*)source)[from]; break

kernel void copy(global uchar* destination, global const uchar* source, Copy plan) {
  long rest = get_global_id(0), to = plan.to, from = plan.from;
  if (rest >= plan.count) return;
  for (int d = plan.rank - 1; d >= 0; --d) {
    const long position = rest % plan.loops[d].size;
    rest /= plan.loops[d].size;
    to += position * plan.loops[d].to_stride;
    from += position * plan.loops[d].from_stride;
  }
  switch (plan.element_bytes) {
    case 1: MOVE(uchar);
    case 2: MOVE(ushort);
    case 4: MOVE(uint);
    case 8: MOVE(uint2);
    default: MOVE(uint4);
  }
})";

cl_mem buffer_of(const DeviceMemory& memory) { return static_cast<cl_mem>(memory.handle); }

}  // namespace

DeviceCode& CopyKernel::code(const Context& context) {
  const std::lock_guard lock(mutex_);
  if (code_ == nullptr) code_ = compile_code(context, kCopySource, {});
  return *code_;
}

OpenClQueue::OpenClQueue(const Context& context, CopyKernel& copy_kernel)
    : context_(context), copy_kernel_(copy_kernel), handle_(context.create_queue()) {}

void OpenClQueue::write(const DeviceMemory& memory, int64_t offset,
                        std::span<const std::byte> bytes) {
  check(cl().EnqueueWriteBuffer(handle(), buffer_of(memory), CL_TRUE, offset, bytes.size(),
                                bytes.data(), 0, nullptr, nullptr),
        "copy to the device");
}

void OpenClQueue::read(const DeviceMemory& memory, int64_t offset, std::span<std::byte> bytes) {
  check(cl().EnqueueReadBuffer(handle(), buffer_of(memory), CL_TRUE, offset, bytes.size(),
                               bytes.data(), 0, nullptr, nullptr),
        "copy from the device");
}

void OpenClQueue::fill(const DeviceMemory& memory, int64_t offset, int64_t bytes,
                       std::span<const std::byte> pattern) {
  if (offset % std::ssize(pattern) != 0) {
    Queue::fill(memory, offset, bytes, pattern);
    return;
  }
  check(cl().EnqueueFillBuffer(handle(), buffer_of(memory), pattern.data(), pattern.size(), offset,
                               bytes, 0, nullptr, nullptr),
        "fill a buffer");
}

void OpenClQueue::copy(const DevicePosition& destination, const DevicePosition& source,
                       const CopyLoops& loops, DType dtype) {
  const int64_t bits = size_in_bits(dtype);
  const int64_t count = loops.num_elements();
  if (loops.is_dense() && (destination.bit_offset | source.bit_offset | count * bits) % 8 == 0) {
    check(cl().EnqueueCopyBuffer(handle(), buffer_of(source.memory), buffer_of(destination.memory),
                                 source.bit_offset / 8, destination.bit_offset / 8,
                                 count * bits / 8, 0, nullptr, nullptr),
          "copy on the device");
    return;
  }
  if (bits < 8 || (destination.bit_offset | source.bit_offset) % bits != 0 ||
      loops.loops().size() > kMostLoops) {
    Queue::copy(destination, source, loops, dtype);
    return;
  }
  CopyParameters plan{count, bits / 8, std::ssize(loops.loops()), destination.bit_offset / bits,
                      source.bit_offset / bits};
  std::copy(loops.loops().begin(), loops.loops().end(), plan.loops.begin());
  const auto bytes = std::as_bytes(std::span(&plan, 1));
  copy_kernel_.code(context_).launch(
      *this,
      {.arguments = {destination.memory, source.memory, std::vector(bytes.begin(), bytes.end())},
       .threads = {(count + kGroupSize - 1) / kGroupSize * kGroupSize},
       .group_size = {kGroupSize}});
}

void OpenClQueue::wait() { check(cl().Finish(handle()), "finish its queued work"); }

}  // namespace wootz::opencl
