#pragma once

#include <cstddef>
#include <cstdint>

#include "device/buffer.h"
#include "device/layout.h"

namespace wootz {

/// A tensor in host memory, described by arrays that someone else owns. Unlike a Buffer it costs
/// no allocation, keeps nothing alive and has not been checked.
struct TensorView {
  std::byte* data = nullptr;  // the first element
  DType dtype = DType::Float32;
  SizeSpan shape;
  const int64_t* strides = nullptr;  // in elements; null means row-major
  bool read_only = false;
  uint8_t bit_offset = 0;  // only a packed 4-bit tensor can start in the middle of a byte
};

/// Valid while that very Buffer object is. It does not wait for queued work. A Buffer in a device's
/// memory gives null `data`.
inline TensorView view_of(const Buffer& buffer) {
  return {buffer.in_host_memory() ? buffer.data() : nullptr,
          buffer.dtype(),
          buffer.shape(),
          buffer.strides().data(),
          buffer.read_only(),
          static_cast<uint8_t>(buffer.bit_offset() % 8)};
}

}  // namespace wootz
