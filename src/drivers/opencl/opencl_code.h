// OpenCL programs.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/device_code.h"
#include "drivers/opencl/context.h"

namespace wootz::opencl {

std::unique_ptr<DeviceCode> compile_code(const Context& context, const std::string& source,
                                         const std::vector<std::string>& include_folders);
/// See gpu_abi.h.
std::unique_ptr<DeviceCode> compile_generated_code(const Context& context,
                                                   const std::string& source);
std::unique_ptr<DeviceCode> load_code(const Context& context, std::span<const std::byte> binary);

}  // namespace wootz::opencl
