#include "target/gpu_target.h"

#include <charconv>

#include "base/error.h"

namespace wootz {

std::optional<GpuTarget> GpuTarget::parse(std::string_view name) {
  constexpr std::string_view kCudaPrefix = "sm_";
  constexpr int kOldestCapability = 70;
  if (name == "opencl") return GpuTarget{};
  if (!name.starts_with(kCudaPrefix)) return std::nullopt;
  int capability = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + kCudaPrefix.size(), end, capability).ptr != end ||
      capability < kOldestCapability || capability > 999) {
    fail(ErrorKind::Value, "unknown target '{}'; CUDA's are sm_{} and later, such as sm_80", name,
         kOldestCapability);
  }
  return GpuTarget{.language = GpuLanguage::Cuda,
                   .compute_capability = capability,
                   .max_group_size = 1024,
                   .group_memory_bytes = int64_t{48} << 10,
                   .max_parameter_bytes = 4096,
                   .compute_units = 108};
}

std::string to_string(const GpuTarget& target) {
  return target.language == GpuLanguage::Cuda ? format("sm_{}", target.compute_capability)
                                              : "opencl";
}

std::string describe(const GpuTarget& target) {
  return format(
      "{}: groups of {} threads and {} bytes, {} bytes of parameters, {}float64, {} units, {} CPU "
      "lanes",
      target, target.max_group_size, target.group_memory_bytes, target.max_parameter_bytes,
      target.float64 ? "" : "no ", target.compute_units, target.cpu_lanes);
}

std::optional<std::string> why_unfit(const GpuTarget& target, const GpuTarget& device) {
  if (target.language != device.language || target.compute_capability > device.compute_capability) {
    return format("the code is for {}, and the device is {}", target, device);
  }
  const auto exceeds = [](int64_t needed, int64_t limit, std::string_view what) {
    return format("the code counts on {} {}, and the device has {}", needed, what, limit);
  };
  if (target.max_group_size > device.max_group_size) {
    return exceeds(target.max_group_size, device.max_group_size, "threads in a group");
  }
  if (target.group_memory_bytes > device.group_memory_bytes) {
    return exceeds(target.group_memory_bytes, device.group_memory_bytes, "bytes of group memory");
  }
  if (target.max_parameter_bytes > device.max_parameter_bytes) {
    return exceeds(target.max_parameter_bytes, device.max_parameter_bytes, "bytes of parameters");
  }
  return std::nullopt;
}

}  // namespace wootz
