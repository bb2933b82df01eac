// The CPU or GPU that code is generated for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "target/gpu_target.h"

namespace wootz {

/// The levels of the x86-64 psABI (SSE2; SSE4.2; AVX2 with FMA; AVX-512 F, BW, CD, DQ and VL), and
/// ARMv8-A with NEON. They have no order: ask a Target what it can do.
enum class InstructionSet : uint8_t { X86_64, X86_64_V2, X86_64_V3, X86_64_V4, AArch64 };

struct Target {
  InstructionSet instruction_set = InstructionSet::X86_64;
  /// float32 lanes in a vector: 4, 8 or 16. Any width runs on any instruction set, so that one
  /// CPU can test every schedule.
  int lanes = 4;
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{512} << 10;
  /// Dot products of bytes: AVX-VNNI at x86-64-v3, and AVX-512 VNNI at x86-64-v4.
  bool vnni = false;
  /// Dot products of bfloat16: AVX-512 BF16, at x86-64-v4.
  bool bf16 = false;
  /// If set, the code is for this, and the fields above have their defaults.
  std::optional<GpuTarget> gpu;

  /// This CPU. Nothing else reads the host.
  static Target host();
  /// "native", "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64", then optionally
  /// "+vnni", "+bf16" and ":lanes=N". Or the name of a GpuTarget.
  static Target parse(std::string_view name);

  bool has_fma() const;
  /// Whether one instruction rounds a vector to whole numbers.
  bool has_vector_rounding() const;
  /// How many vector registers schedules count on.
  int vector_registers() const;

  /// The names of all that its code needs of a CPU and its OS, such as "x86-64" and "AVX2". Saved
  /// files hold these names, so they never change. A GPU target has one, its own name, which no CPU
  /// has.
  std::vector<std::string> features() const;
  bool runs_on_host() const;
};

/// Such as "x86-64-v3".
std::string to_string(InstructionSet instruction_set);
/// A name that `Target::parse` takes.
std::string to_string(const Target& target);

/// Those of `features` that this machine lacks, or that this version does not know. If the
/// architecture is among them, it is the only one.
std::vector<std::string> missing_features(const std::vector<std::string>& features);
/// Throws an error that names the missing features unless this CPU and OS can run the target.
void require_host_support(const Target& target);

}  // namespace wootz
