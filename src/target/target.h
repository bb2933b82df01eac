// The CPU or GPU that code is generated for, and what schedules ask of either.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "target/cpu_target.h"
#include "target/gpu_target.h"

namespace wootz {

class Target {
 public:
  Target() = default;
  Target(const CpuTarget& cpu) : kind_(cpu) {}
  Target(const GpuTarget& gpu) : kind_(gpu) {}

  static Target host() { return CpuTarget::host(); }
  /// The name of a CpuTarget or of a GpuTarget.
  static Target parse(std::string_view name);

  bool is_gpu() const { return std::holds_alternative<GpuTarget>(kind_); }
  // It must be of that kind.
  const CpuTarget& cpu() const { return std::get<CpuTarget>(kind_); }
  CpuTarget& cpu() { return std::get<CpuTarget>(kind_); }
  const GpuTarget& gpu() const { return std::get<GpuTarget>(kind_); }
  GpuTarget& gpu() { return std::get<GpuTarget>(kind_); }

  /// The kind of Device that runs its code.
  std::string device_kind() const { return is_gpu() ? gpu().device_kind() : "cpu"; }
  bool runs_on_host() const { return !is_gpu() && cpu().runs_on_host(); }
  /// The names of all that its code needs of a CPU and its OS. A GPU target has one, its own name,
  /// which no CPU has.
  std::vector<std::string> feature_names() const;

  // Capabilities. For dot products and matrix instructions, see product_instructions.h.
  /// float32 lanes in a vector.
  int lanes() const;
  bool has_fma() const;
  /// Whether one instruction rounds a vector to whole numbers.
  bool has_vector_rounding() const;
  /// Whether kernels may convert float16 to float32, and float32 to float16.
  bool converts_from_float16() const;
  bool converts_to_float16() const;

 private:
  std::variant<CpuTarget, GpuTarget> kind_;
};

/// A name that `Target::parse` takes.
std::string to_string(const Target& target);

}  // namespace wootz
