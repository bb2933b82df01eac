// DLPack 1.3, declared from its specification, and Buffers to and from it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "device/buffer.h"
#include "drivers/cuda/foreign_streams.h"

namespace wootz::dlpack {

struct Version {
  uint32_t major = 1;
  uint32_t minor = 3;
};

enum class DeviceType : int32_t {
  Cpu = 1,
  Cuda = 2,
  CudaHost = 3,
  OpenCl = 4,
  RocmHost = 11,
  Extension = 12
};

struct DeviceId {
  DeviceType type = DeviceType::Cpu;
  int32_t index = 0;

  bool operator==(const DeviceId&) const = default;
};

struct DataType {
  uint8_t code = 0;
  uint8_t bits = 0;
  uint16_t lanes = 1;
};

struct Tensor {
  void* data = nullptr;
  DeviceId device;
  int32_t rank = 0;
  DataType dtype;
  int64_t* shape = nullptr;
  int64_t* strides = nullptr;  // in elements; null for row-major
  uint64_t byte_offset = 0;
};

struct LegacyTensor {
  Tensor tensor;
  void* context = nullptr;
  void (*deleter)(LegacyTensor*) = nullptr;
};

inline constexpr uint64_t kReadOnly = 1;
inline constexpr uint64_t kIsCopied = 2;
inline constexpr uint64_t kSubBytePadded = 4;

struct VersionedTensor {
  Version version;
  void* context = nullptr;
  void (*deleter)(VersionedTensor*) = nullptr;
  uint64_t flags = 0;
  Tensor tensor;
};

/// With one lane.
DataType type_of(DType dtype);
/// Takes one lane, or a pair of 4-bit elements. Throws a Type error for anything else.
DType dtype_of(DataType type);

/// Pinned memory counts as the CPU's.
DeviceId device_of(const Buffer& buffer);
/// False for what consumers cannot take: negative strides, on which PyTorch aborts, and a start in
/// the middle of a byte.
bool is_exportable(const Buffer& buffer);

/// The result keeps the Buffer alive until its deleter is called. On OpenCL `data` is a `cl_mem`.
/// 4-bit elements go in pairs, as PyTorch has them, if the last axis allows. CUDA memory is kept
/// longer, until the work that the `consumer` stream then has is finished.
VersionedTensor* export_versioned(Buffer buffer, bool is_copy,
                                  std::optional<cuda::ForeignStream> consumer = {});
LegacyTensor* export_legacy(Buffer buffer, std::optional<cuda::ForeignStream> consumer = {});

/// The Buffer itself, if one of the functions above made this.
std::optional<Buffer> exported_buffer(const VersionedTensor& managed);
std::optional<Buffer> exported_buffer(const LegacyTensor& managed);

/// A view of another library's tensor in host or CUDA memory, which `owner` keeps alive. The
/// caller sees to it that the library's work on it has finished.
Buffer import_tensor(const Tensor& tensor, uint64_t flags, std::shared_ptr<void> owner);

}  // namespace wootz::dlpack
