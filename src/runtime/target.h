// The CPU that code is generated for.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace wootz {

/// The levels of the x86-64 psABI: SSE2; SSE4.2; AVX2 with FMA; AVX-512 F, BW, CD, DQ and VL.
enum class InstructionSet : uint8_t { X86_64, X86_64_V2, X86_64_V3, X86_64_V4 };

struct Target {
  InstructionSet instruction_set = InstructionSet::X86_64;
  /// float32 lanes in a vector: 4, 8 or 16. Any width runs on any instruction set, so that one
  /// CPU can test every schedule.
  int lanes = 4;
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{512} << 10;

  /// This CPU. Nothing else reads the host.
  static Target host();
  /// "native", "x86-64", "x86-64-v2", "x86-64-v3" or "x86-64-v4", then optionally ":lanes=N".
  static Target parse(std::string_view name);
};

/// LLVM's name for the level, such as "x86-64-v3".
std::string to_string(InstructionSet instruction_set);
/// A name that `Target::parse` takes.
std::string to_string(const Target& target);
/// Throws an error that names the missing features unless this CPU and OS can run the target.
void require_host_support(const Target& target);

}  // namespace wootz
