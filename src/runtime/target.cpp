#include "runtime/target.h"

#include <cpuid.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "base/error.h"

namespace wootz {
namespace {

using enum InstructionSet;

constexpr std::array<std::string_view, 4> kNames = {"x86-64", "x86-64-v2", "x86-64-v3",
                                                    "x86-64-v4"};

/// Where a feature is reported. `SavedState` is XCR0: the registers that the OS saves.
enum class Word : uint8_t { Leaf1Ecx, Leaf7Ebx, ExtendedEcx, SavedState };

struct Feature {
  std::string_view name;
  InstructionSet level;
  Word word;
  uint32_t mask;
};

constexpr auto kFeatures = std::to_array<Feature>({
    {"SSE3", X86_64_V2, Word::Leaf1Ecx, bit_SSE3},
    {"SSSE3", X86_64_V2, Word::Leaf1Ecx, bit_SSSE3},
    {"CMPXCHG16B", X86_64_V2, Word::Leaf1Ecx, bit_CMPXCHG16B},
    {"SSE4.1", X86_64_V2, Word::Leaf1Ecx, bit_SSE4_1},
    {"SSE4.2", X86_64_V2, Word::Leaf1Ecx, bit_SSE4_2},
    {"POPCNT", X86_64_V2, Word::Leaf1Ecx, bit_POPCNT},
    {"LAHF", X86_64_V2, Word::ExtendedEcx, bit_LAHF_LM},
    {"AVX", X86_64_V3, Word::Leaf1Ecx, bit_AVX},
    {"AVX2", X86_64_V3, Word::Leaf7Ebx, bit_AVX2},
    {"FMA", X86_64_V3, Word::Leaf1Ecx, bit_FMA},
    {"F16C", X86_64_V3, Word::Leaf1Ecx, bit_F16C},
    {"MOVBE", X86_64_V3, Word::Leaf1Ecx, bit_MOVBE},
    {"BMI1", X86_64_V3, Word::Leaf7Ebx, bit_BMI},
    {"BMI2", X86_64_V3, Word::Leaf7Ebx, bit_BMI2},
    {"LZCNT", X86_64_V3, Word::ExtendedEcx, bit_LZCNT},
    {"OS support for AVX", X86_64_V3, Word::SavedState, 0x06},
    {"AVX512F", X86_64_V4, Word::Leaf7Ebx, bit_AVX512F},
    {"AVX512BW", X86_64_V4, Word::Leaf7Ebx, bit_AVX512BW},
    {"AVX512CD", X86_64_V4, Word::Leaf7Ebx, bit_AVX512CD},
    {"AVX512DQ", X86_64_V4, Word::Leaf7Ebx, bit_AVX512DQ},
    {"AVX512VL", X86_64_V4, Word::Leaf7Ebx, bit_AVX512VL},
    {"OS support for AVX-512", X86_64_V4, Word::SavedState, 0xe0},
});

std::array<uint32_t, 4> read_feature_words() {
  uint32_t unused = 0;
  uint32_t leaf1 = 0;
  uint32_t leaf7 = 0;
  uint32_t extended = 0;
  uint32_t saved_state = 0;
  __get_cpuid(1, &unused, &unused, &leaf1, &unused);
  __get_cpuid_count(7, 0, &unused, &leaf7, &unused, &unused);
  __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
  if ((leaf1 & bit_OSXSAVE) != 0) asm volatile("xgetbv" : "=a"(saved_state), "=d"(unused) : "c"(0));
  return {leaf1, leaf7, extended, saved_state};
}

std::vector<std::string_view> missing_features(InstructionSet level) {
  static const std::array<uint32_t, 4> words = read_feature_words();
  std::vector<std::string_view> missing;
  for (const Feature& feature : kFeatures) {
    const uint32_t word = words[static_cast<size_t>(feature.word)];
    if (feature.level <= level && (word & feature.mask) != feature.mask) {
      missing.push_back(feature.name);
    }
  }
  return missing;
}

int native_lanes(InstructionSet level) {
  if (level == X86_64_V4) return 16;
  return level == X86_64_V3 ? 8 : 4;
}

Target detect_host() {
  Target target;
  for (const InstructionSet level : {X86_64_V2, X86_64_V3, X86_64_V4}) {
    if (missing_features(level).empty()) target.instruction_set = level;
  }
  target.lanes = native_lanes(target.instruction_set);
  if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1_bytes = bytes;
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2_bytes = bytes;
  return target;
}

Target parse_level(std::string_view name) {
  if (name == "native") return Target::host();
  for (size_t i = 0; i < kNames.size(); ++i) {
    const auto level = static_cast<InstructionSet>(i);
    if (kNames[i] == name) return {.instruction_set = level, .lanes = native_lanes(level)};
  }
  fail(ErrorKind::Value, "unknown target '{}'; the targets are native, {}", name, join(kNames));
}

}  // namespace

Target Target::host() {
  static const Target target = detect_host();
  return target;
}

Target Target::parse(std::string_view name) {
  const size_t colon = name.find(':');
  Target target = parse_level(name.substr(0, colon));
  if (colon == std::string_view::npos) return target;
  for (const int lanes : {4, 8, 16}) {
    target.lanes = lanes;
    if (name.substr(colon) == format(":lanes={}", lanes)) return target;
  }
  fail(ErrorKind::Value, "target '{}' may end only in :lanes=4, :lanes=8 or :lanes=16", name);
}

std::string to_string(InstructionSet instruction_set) {
  return std::string(kNames[static_cast<size_t>(instruction_set)]);
}

std::string to_string(const Target& target) {
  if (target.lanes == native_lanes(target.instruction_set))
    return to_string(target.instruction_set);
  return format("{}:lanes={}", target.instruction_set, target.lanes);
}

void require_host_support(const Target& target) {
  const std::vector<std::string_view> missing = missing_features(target.instruction_set);
  if (missing.empty()) return;
  fail(ErrorKind::Runtime, "this machine cannot run code for {}: it lacks {}. Compile for {}",
       target.instruction_set, join(missing), Target::host().instruction_set);
}

}  // namespace wootz
