// The GPU that code is generated for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace wootz {

/// Each has a row in gpu_target.cpp, and a dialect in codegen/source.
enum class GpuLanguage : uint8_t { OpenCL, Cuda, Count };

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

  /// "opencl", or a CUDA architecture such as "sm_80". Nothing for a name of any other kind.
  static std::optional<GpuTarget> parse(std::string_view name);
  /// The kind of Device that runs its code.
  std::string device_kind() const;
  /// How many threads can exchange registers, or 1 if none can.
  int warp_size() const;
  bool converts_to_float16() const;

  bool operator==(const GpuTarget&) const = default;
};

/// The name that `GpuTarget::parse` takes. It leaves out the limits.
std::string to_string(const GpuTarget& target);
/// All of it, such as for the key of a cache.
std::string describe(const GpuTarget& target);
/// For each language, the name of the target that a saved file has by default.
std::vector<std::string> portable_gpu_names();
/// The target that runs on the most GPUs like `device`, and on that too.
GpuTarget portable_gpu_target(const GpuTarget& device);
/// Why `device` cannot run code for `target`, or nothing if it can. Float64 is left to each kernel.
std::optional<std::string> why_unfit(const GpuTarget& target, const GpuTarget& device);

}  // namespace wootz
