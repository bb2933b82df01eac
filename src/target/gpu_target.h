// The GPU that code is generated for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace wootz {

enum class GpuLanguage : uint8_t { OpenCL, Cuda };

/// The defaults are what the target "opencl" counts on, which every recent GPU has.
struct GpuTarget {
  GpuLanguage language = GpuLanguage::OpenCL;
  /// CUDA's, such as 80 for sm_80.
  int compute_capability = 0;

  // Limits, which no kernel exceeds.
  int max_group_size = 256;
  int64_t group_memory_bytes = int64_t{32} << 10;
  int64_t max_parameter_bytes = 1024;
  bool float64 = true;

  // For cost models alone.
  int compute_units = 32;
  /// If a CPU emulates the device, the float32 lanes of its vectors. A group's threads then run in
  /// turn on one core, and group memory is no faster than any other.
  int cpu_lanes = 0;

  /// "opencl", or a CUDA architecture such as "sm_80". Nothing for a name of any other kind.
  static std::optional<GpuTarget> parse(std::string_view name);
  /// The kind of Device that runs its code.
  std::string device_kind() const { return language == GpuLanguage::Cuda ? "cuda" : "opencl"; }
  /// How many threads can exchange registers, or 1 if none can.
  int warp_size() const { return language == GpuLanguage::Cuda ? 32 : 1; }
  bool has_tensor_cores() const { return compute_capability >= 80; }

  bool operator==(const GpuTarget&) const = default;
};

/// The name that `GpuTarget::parse` takes. It leaves out the limits.
std::string to_string(const GpuTarget& target);
/// All of it, such as for the key of a cache.
std::string describe(const GpuTarget& target);
/// Why `device` cannot run code for `target`, or nothing if it can. Float64 is left to each kernel.
std::optional<std::string> why_unfit(const GpuTarget& target, const GpuTarget& device);

}  // namespace wootz
