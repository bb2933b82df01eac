#include "drivers/dlpack.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "device/layout.h"
#include "device/storage.h"
#include "drivers/registry.h"
#include "target/gpu_abi.h"

namespace wootz::dlpack {
namespace {

uint8_t type_code(DType dtype) {
  switch (dtype) {
    case DType::Bool: return 6;
    case DType::BFloat16: return 4;
    case DType::Float8E4M3FN: return 10;
    case DType::Float8E4M3FNUZ: return 11;
    case DType::Float8E5M2: return 12;
    case DType::Float8E5M2FNUZ: return 13;
    case DType::Float8E8M0FNU: return 14;
    case DType::Float4E2M1FN: return 17;
    default: break;
  }
  if (is_integer(dtype)) return is_signed_integer(dtype) ? 0 : 1;
  return is_complex(dtype) ? 5 : 2;
}

bool can_pair(const Buffer& buffer) {
  if (size_in_bits(buffer.dtype()) != 4 || buffer.rank() == 0) return false;
  for (int axis = 0; axis + 1 < buffer.rank(); ++axis) {
    if (buffer.shape()[axis] > 1 && buffer.strides()[axis] % 2 != 0) return false;
  }
  return buffer.shape().back() % 2 == 0 && buffer.strides().back() == 1;
}

/// `Buffer::wrap`, for memory that lies on `location`.
Buffer wrap(DeviceId location, std::byte* data, DType dtype, Sizes shape, Sizes strides,
            std::shared_ptr<void> owner, bool read_only) {
  Buffer view = Buffer::wrap(data, dtype, std::move(shape), std::move(strides), owner, read_only);
  if (location.type != DeviceType::Cuda) return view;
  const int alignment = size_in_bytes(dtype) / (is_complex(dtype) ? 2 : 1);
  if (reinterpret_cast<uintptr_t>(data) % alignment != 0) {
    fail(ErrorKind::Value, "the CUDA tensor of {} is not aligned to {} bytes", dtype, alignment);
  }
  // Kernels count on a Storage to start on a boundary, as the allocation that holds it does.
  auto* lowest = static_cast<std::byte*>(view.storage()->memory().handle);
  const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(lowest) % kGpuAlignment);
  const int64_t index = location.index;
  auto storage = std::make_shared<Storage>(
      Storage::Foreign{.device = listed_devices("cuda", {&index, 1}).front(),
                       .memory = {lowest - lead},
                       .bytes = lead + view.storage()->bytes(),
                       .owner = std::move(owner),
                       .read_only = read_only});
  return {std::move(storage), 8 * lead + view.bit_offset(), dtype, view.shape(), view.strides()};
}

template <class Managed>
struct Export {
  static Managed* make(Buffer buffer, std::optional<cuda::ForeignStream> consumer) {
    WOOTZ_ASSERT(is_exportable(buffer));
    auto* self = new Export(std::move(buffer));
    if (self->managed.tensor.device.type == DeviceType::Cuda) self->consumer = consumer;
    return &self->managed;
  }
  static void destroy(Managed* managed) {
    const std::unique_ptr<Export> self(static_cast<Export*>(managed->context));
    if (self->consumer) cuda::release_after(std::move(self->buffer), *self->consumer);
  }
  static std::optional<Buffer> buffer_of(const Managed& managed) {
    if (managed.deleter != destroy) return std::nullopt;
    return static_cast<const Export*>(managed.context)->buffer;
  }

  explicit Export(Buffer exported) : buffer(std::move(exported)) {
    if (can_pair(buffer)) pairs = buffer.view(DType::UInt8);
    const Buffer& shown = pairs.defined() ? pairs : buffer;
    Tensor& tensor = managed.tensor;
    tensor.device = device_of(shown);
    if (shown.num_elements() == 0) {
      tensor.data = nullptr;
    } else if (shown.in_host_memory()) {
      tensor.data = shown.data();
    } else if (tensor.device.type == DeviceType::Cuda) {
      // Not every consumer heeds `byte_offset`.
      tensor.data =
          static_cast<std::byte*>(shown.storage()->memory().handle) + shown.bit_offset() / 8;
    } else {
      tensor.data = shown.storage()->memory().handle;
      tensor.byte_offset = shown.bit_offset() / 8;
    }
    tensor.rank = shown.rank();
    tensor.dtype = type_of(buffer.dtype());
    if (pairs.defined()) tensor.dtype.lanes = 2;
    tensor.shape = const_cast<int64_t*>(shown.shape().data());
    tensor.strides = const_cast<int64_t*>(shown.strides().data());
    managed.context = this;
    managed.deleter = destroy;
  }

  Buffer buffer;
  Buffer pairs;
  std::optional<cuda::ForeignStream> consumer;
  Managed managed;
};

}  // namespace

DataType type_of(DType dtype) {
  return {type_code(dtype), static_cast<uint8_t>(size_in_bits(dtype))};
}

DType dtype_of(DataType type) {
  // Each call from C comes here, once for each tensor.
  static const auto known = [] {
    std::array<DataType, kDTypeCount> types;
    for (int i = 0; i < kDTypeCount; ++i) types[i] = type_of(static_cast<DType>(i));
    return types;
  }();
  if (type.lanes == 1 || (type.lanes == 2 && type.bits == 4)) {
    for (int i = 0; i < kDTypeCount; ++i) {
      if (known[i].code == type.code && known[i].bits == type.bits) return static_cast<DType>(i);
    }
  }
  fail(ErrorKind::Type, "DLPack type {} of {} bits and {} lanes is not supported", int{type.code},
       int{type.bits}, type.lanes);
}

DeviceId device_of(const Buffer& buffer) {
  if (buffer.in_host_memory()) return {};
  const Device device = buffer.device();
  if (device.kind() == "cuda") return {DeviceType::Cuda, device.index()};
  return {device.kind() == "opencl" ? DeviceType::OpenCl : DeviceType::Extension, device.index()};
}

bool is_exportable(const Buffer& buffer) {
  return buffer.bit_offset() % 8 == 0 &&
         std::ranges::none_of(buffer.strides(), [](int64_t stride) { return stride < 0; });
}

VersionedTensor* export_versioned(Buffer buffer, bool is_copy,
                                  std::optional<cuda::ForeignStream> consumer) {
  const uint64_t flags = (buffer.read_only() ? kReadOnly : 0) | (is_copy ? kIsCopied : 0);
  VersionedTensor* managed = Export<VersionedTensor>::make(std::move(buffer), consumer);
  managed->flags = flags;
  return managed;
}

LegacyTensor* export_legacy(Buffer buffer, std::optional<cuda::ForeignStream> consumer) {
  return Export<LegacyTensor>::make(std::move(buffer), consumer);
}

std::optional<Buffer> exported_buffer(const VersionedTensor& managed) {
  return Export<VersionedTensor>::buffer_of(managed);
}

std::optional<Buffer> exported_buffer(const LegacyTensor& managed) {
  return Export<LegacyTensor>::buffer_of(managed);
}

Buffer import_tensor(const Tensor& tensor, uint64_t flags, std::shared_ptr<void> owner) {
  const DeviceType type = tensor.device.type;
  if (type != DeviceType::Cpu && type != DeviceType::Cuda && type != DeviceType::CudaHost &&
      type != DeviceType::RocmHost) {
    fail(ErrorKind::Value, "the tensor is on DLPack device type {}; move it to the CPU first",
         static_cast<int>(type));
  }
  if (tensor.rank < 0 || tensor.rank > kMaxRank || (tensor.rank > 0 && tensor.shape == nullptr)) {
    fail(ErrorKind::Value, "the DLPack tensor has no valid shape (rank {})", tensor.rank);
  }
  const DType dtype = dtype_of(tensor.dtype);
  Sizes shape(tensor.shape, tensor.shape + tensor.rank);
  Sizes strides = tensor.strides == nullptr ? row_major_strides(shape)
                                            : Sizes(tensor.strides, tensor.strides + tensor.rank);
  std::byte* data =
      tensor.data == nullptr ? nullptr : static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  const bool is_paired = tensor.dtype.lanes == 2;
  const bool is_padded = tensor.dtype.bits < 8 && (flags & kSubBytePadded) != 0;
  Buffer buffer =
      wrap(tensor.device, data, is_paired || is_padded ? DType::UInt8 : dtype, std::move(shape),
           std::move(strides), std::move(owner), (flags & kReadOnly) != 0);
  if (is_paired) return buffer.rank() == 0 ? buffer.view(dtype, {2}) : buffer.view(dtype);
  return is_padded ? low_nibbles(buffer) : buffer;
}

}  // namespace wootz::dlpack
