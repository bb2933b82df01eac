// CUDA modules.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/device_code.h"
#include "drivers/cuda/context.h"

namespace wootz::cuda {

/// For users' source. Its parameters get their types and names.
std::unique_ptr<DeviceCode> compile_code(const Context& context, const std::string& source,
                                         const std::vector<std::string>& include_folders);
/// For Wootz's own source, by the rules of target/gpu_abi.h.
std::unique_ptr<DeviceCode> compile_generated_code(const Context& context,
                                                   const std::string& source);
/// Takes what `DeviceCode::binary` gave, PTX, or a cubin.
std::unique_ptr<DeviceCode> load_code(const Context& context, std::span<const std::byte> binary);

}  // namespace wootz::cuda
