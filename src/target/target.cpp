#include "target/target.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "os/host_info.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif !defined(__aarch64__)
#error "Wootz runs on x86-64 and AArch64"
#endif

namespace wootz {
namespace {

using enum InstructionSet;

constexpr std::array<std::string_view, 5> kNames = {"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4",
                                                    "aarch64"};

/// Where a feature is reported: in CPUID's answers; in XCR0, the registers that the OS saves; or in
/// Linux's AT_HWCAP. The words of the other architecture are zero.
enum class Word : uint8_t {
  Leaf1Edx,
  Leaf1Ecx,
  Leaf7Ebx,
  Leaf7Ecx,
  Leaf7Part1Eax,
  ExtendedEcx,
  SavedState,
  ArmCapabilities
};
using Words = std::array<uint32_t, 8>;

struct Feature {
  std::string_view name;
  InstructionSet level;  // the first that needs it
  Word word;
  uint32_t mask;
  /// If set, only targets of exactly that level need it, and only with this extension.
  bool Target::* extension = nullptr;
};

struct Extension {
  std::string_view suffix;
  bool Target::* flag;
};

constexpr std::array kExtensions = {Extension{"+vnni", &Target::vnni},
                                    Extension{"+bf16", &Target::bf16}};

constexpr uint32_t bit(int position) { return uint32_t{1} << position; }

constexpr auto kFeatures = std::to_array<Feature>({
    {"x86-64", X86_64, Word::Leaf1Edx, bit(26)},  // SSE2
    {"SSE3", X86_64_V2, Word::Leaf1Ecx, bit(0)},
    {"SSSE3", X86_64_V2, Word::Leaf1Ecx, bit(9)},
    {"CMPXCHG16B", X86_64_V2, Word::Leaf1Ecx, bit(13)},
    {"SSE4.1", X86_64_V2, Word::Leaf1Ecx, bit(19)},
    {"SSE4.2", X86_64_V2, Word::Leaf1Ecx, bit(20)},
    {"POPCNT", X86_64_V2, Word::Leaf1Ecx, bit(23)},
    {"LAHF", X86_64_V2, Word::ExtendedEcx, bit(0)},
    {"AVX", X86_64_V3, Word::Leaf1Ecx, bit(28)},
    {"AVX2", X86_64_V3, Word::Leaf7Ebx, bit(5)},
    {"FMA", X86_64_V3, Word::Leaf1Ecx, bit(12)},
    {"F16C", X86_64_V3, Word::Leaf1Ecx, bit(29)},
    {"MOVBE", X86_64_V3, Word::Leaf1Ecx, bit(22)},
    {"BMI1", X86_64_V3, Word::Leaf7Ebx, bit(3)},
    {"BMI2", X86_64_V3, Word::Leaf7Ebx, bit(8)},
    {"LZCNT", X86_64_V3, Word::ExtendedEcx, bit(5)},
    {"OS support for AVX", X86_64_V3, Word::SavedState, 0x06},
    {"AVX512F", X86_64_V4, Word::Leaf7Ebx, bit(16)},
    {"AVX512BW", X86_64_V4, Word::Leaf7Ebx, bit(30)},
    {"AVX512CD", X86_64_V4, Word::Leaf7Ebx, bit(28)},
    {"AVX512DQ", X86_64_V4, Word::Leaf7Ebx, bit(17)},
    {"AVX512VL", X86_64_V4, Word::Leaf7Ebx, bit(31)},
    {"OS support for AVX-512", X86_64_V4, Word::SavedState, 0xe0},
    {"AVX-VNNI", X86_64_V3, Word::Leaf7Part1Eax, bit(4), &Target::vnni},
    {"AVX512VNNI", X86_64_V4, Word::Leaf7Ecx, bit(11), &Target::vnni},
    {"AVX512BF16", X86_64_V4, Word::Leaf7Part1Eax, bit(5), &Target::bf16},
    {"aarch64", AArch64, Word::ArmCapabilities, bit(0) | bit(1)},  // floating point and NEON
});

Words read_feature_words() {
  Words words{};
  const auto word = [&](Word which) { return &words[static_cast<size_t>(which)]; };
#if defined(__x86_64__)
  uint32_t unused = 0;
  __get_cpuid(1, &unused, &unused, word(Word::Leaf1Ecx), word(Word::Leaf1Edx));
  uint32_t last_part = 0;
  __get_cpuid_count(7, 0, &last_part, word(Word::Leaf7Ebx), word(Word::Leaf7Ecx), &unused);
  if (last_part >= 1) __get_cpuid_count(7, 1, word(Word::Leaf7Part1Eax), &unused, &unused, &unused);
  __get_cpuid(0x80000001, &unused, &unused, word(Word::ExtendedEcx), &unused);
  if ((*word(Word::Leaf1Ecx) & bit_OSXSAVE) != 0) {
    asm volatile("xgetbv" : "=a"(*word(Word::SavedState)), "=d"(unused) : "c"(0));
  }
#else
  *word(Word::ArmCapabilities) = static_cast<uint32_t>(hardware_capabilities());
#endif
  return words;
}

bool host_has(std::string_view name) {
  static const Words words = read_feature_words();
  const auto* feature = std::ranges::find(kFeatures, name, &Feature::name);
  return feature != kFeatures.end() &&
         (words[static_cast<size_t>(feature->word)] & feature->mask) == feature->mask;
}

/// Whether code for `part` runs wherever code for `whole` does.
bool includes(InstructionSet whole, InstructionSet part) {
  return whole == AArch64 ? part == AArch64 : part <= whole;
}

Target plain_target(InstructionSet level) {
  if (level == X86_64_V4) return {.instruction_set = level, .lanes = 16};
  return {.instruction_set = level, .lanes = level == X86_64_V3 ? 8 : 4};
}

/// Null if the level has no such extension.
const Feature* feature_of(const Extension& extension, InstructionSet level) {
  const auto* feature = std::ranges::find_if(kFeatures, [&](const Feature& each) {
    return each.extension == extension.flag && each.level == level;
  });
  return feature != kFeatures.end() ? feature : nullptr;
}

Target detect_host() {
  Target target;
  for (const InstructionSet level : {X86_64_V2, X86_64_V3, X86_64_V4, AArch64}) {
    if (plain_target(level).runs_on_host()) target = plain_target(level);
  }
  for (const Extension& extension : kExtensions) {
    const Feature* feature = feature_of(extension, target.instruction_set);
    target.*extension.flag = feature != nullptr && host_has(feature->name);
  }
  target.l1_bytes = cache_bytes(1).value_or(target.l1_bytes);
  target.l2_bytes = cache_bytes(2).value_or(target.l2_bytes);
  return target;
}

Target parse_level(std::string_view name) {
  if (name == "native") return Target::host();
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return plain_target(static_cast<InstructionSet>(i));
  }
  fail(ErrorKind::Value,
       "unknown target '{}'; the targets are native, {}, opencl, and CUDA's, such as sm_80", name,
       join(kNames));
}

Target parse_with_extensions(std::string_view name) {
  const size_t plus = std::min(name.find('+'), name.size());
  Target target = parse_level(name.substr(0, plus));
  std::string_view rest = name.substr(plus);
  for (const Extension& extension : kExtensions) {
    if (!rest.starts_with(extension.suffix) ||
        feature_of(extension, target.instruction_set) == nullptr) {
      continue;
    }
    target.*extension.flag = true;
    rest.remove_prefix(extension.suffix.size());
  }
  if (rest.empty()) return target;
  fail(ErrorKind::Value,
       "unknown target '{}'; x86-64-v3 takes +vnni, and x86-64-v4 takes +vnni and then +bf16",
       name);
}

}  // namespace

Target Target::host() {
  static const Target target = detect_host();
  return target;
}

Target Target::parse(std::string_view name) {
  if (const auto gpu = GpuTarget::parse(name)) return {.gpu = gpu};
  const size_t colon = name.find(':');
  Target target = parse_with_extensions(name.substr(0, colon));
  if (colon == std::string_view::npos) return target;
  for (const int lanes : {4, 8, 16}) {
    target.lanes = lanes;
    if (name.substr(colon) == format(":lanes={}", lanes)) return target;
  }
  fail(ErrorKind::Value, "target '{}' may end only in :lanes=4, :lanes=8 or :lanes=16", name);
}

bool Target::has_fma() const {
  return gpu || (instruction_set != X86_64 && instruction_set != X86_64_V2);
}

bool Target::has_vector_rounding() const { return gpu || instruction_set != X86_64; }

int Target::vector_registers() const {
  // Sixteen lanes always get the AVX-512 schedule, so that other CPUs can test it.
  return instruction_set == X86_64_V4 || instruction_set == AArch64 || lanes == 16 ? 32 : 16;
}

std::vector<std::string> Target::features() const {
  if (gpu) return {to_string(*gpu)};
  std::vector<std::string> names;
  for (const Feature& feature : kFeatures) {
    const bool is_needed = feature.extension == nullptr
                               ? includes(instruction_set, feature.level)
                               : this->*feature.extension && instruction_set == feature.level;
    if (is_needed) names.emplace_back(feature.name);
  }
  return names;
}

bool Target::runs_on_host() const { return missing_features(features()).empty(); }

std::string to_string(InstructionSet instruction_set) {
  return std::string(kNames[static_cast<size_t>(instruction_set)]);
}

std::string to_string(const Target& target) {
  if (target.gpu) return to_string(*target.gpu);
  std::string name = to_string(target.instruction_set);
  for (const Extension& extension : kExtensions) {
    if (target.*extension.flag) name += extension.suffix;
  }
  if (target.lanes == plain_target(target.instruction_set).lanes) return name;
  return format("{}:lanes={}", name, target.lanes);
}

std::vector<std::string> missing_features(const std::vector<std::string>& features) {
  std::vector<std::string> missing;
  for (const std::string& name : features) {
    if (host_has(name)) continue;
    if (name == to_string(X86_64) || name == to_string(AArch64)) return {name};
    missing.push_back(name);
  }
  return missing;
}

void require_host_support(const Target& target) {
  const std::vector<std::string> missing = missing_features(target.features());
  if (missing.empty()) return;
  fail(ErrorKind::Runtime, "this machine cannot run code for {}: it lacks {}. Compile for {}",
       target, join(missing), Target::host());
}

}  // namespace wootz
