#pragma once

#include <memory>
#include <mutex>

#include "device/device_code.h"
#include "drivers/opencl/context.h"

namespace wootz::opencl {

/// The kernel for strided copies, compiled when a device first needs it.
class CopyKernel {
 public:
  DeviceCode& code(const Context& context);

 private:
  std::mutex mutex_;
  std::unique_ptr<DeviceCode> code_;
};

class OpenClQueue final : public Queue {
 public:
  OpenClQueue(const Context& context, CopyKernel& copy_kernel);

  cl_command_queue handle() const { return handle_.get(); }

  void write(const DeviceMemory& memory, int64_t offset, std::span<const std::byte> bytes) override;
  void read(const DeviceMemory& memory, int64_t offset, std::span<std::byte> bytes) override;
  void fill(const DeviceMemory& memory, int64_t offset, int64_t bytes,
            std::span<const std::byte> pattern) override;
  void copy(const DevicePosition& destination, const DevicePosition& source, const CopyLoops& loops,
            DType dtype) override;
  void wait() override;

 private:
  const Context& context_;
  CopyKernel& copy_kernel_;
  OwnedQueue handle_;
};

}  // namespace wootz::opencl
