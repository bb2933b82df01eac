// Kernels that users write.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "device/buffer.h"
#include "device/device.h"
#include "device/device_code.h"

namespace wootz {

using ShaderNumber = std::variant<int64_t, uint64_t, double>;
/// A Buffer for a pointer; a number for each lane of a value; a count of bytes for group memory.
using ShaderArgument = std::variant<Buffer, std::vector<ShaderNumber>>;

/// One kernel of a ShaderLibrary, which it keeps alive. Any thread may launch it.
class Shader {
 public:
  Shader(const Device& device, std::shared_ptr<DeviceCode> code, int index);

  const KernelInfo& info() const { return code_->kernels()[index_]; }
  const Device& device() const { return device_; }

  /// Checks the arguments and queues the kernel on the device's current stream. With no `threads`,
  /// there is one for each element of the first Buffer; with no `group_size`, the driver chooses.
  /// A kernel sees a view as a contiguous array: one that is not the start of its storage is copied
  /// for it, and copied back unless the parameter is const.
  void launch(std::span<const ShaderArgument> arguments, Sizes threads = {},
              Sizes group_size = {}) const;

 private:
  Device device_;
  std::shared_ptr<DeviceCode> code_;
  int index_;
};

class ShaderLibrary {
 public:
  /// The source is in the device's own language. An error carries the compiler's log.
  static ShaderLibrary compile(const Device& device, const std::string& source,
                               const std::vector<std::string>& include_folders = {});
  /// Takes what `to_bytes` gave on the same model of device, or on CUDA also PTX or a cubin. It
  /// holds native code.
  static ShaderLibrary load(const Device& device, std::span<const std::byte> bytes);

  std::vector<Shader> kernels() const;
  std::vector<std::byte> to_bytes() const;

 private:
  ShaderLibrary(const Device& device, std::shared_ptr<DeviceCode> code);

  Device device_;
  std::shared_ptr<DeviceCode> code_;
};

}  // namespace wootz
