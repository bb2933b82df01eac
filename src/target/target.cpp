#include "target/target.h"

#include <algorithm>

#include "base/error.h"
#include "target/gpu_abi.h"

namespace wootz {
namespace {

using enum CpuFeature;

bool has_any(const CpuTarget& cpu, std::initializer_list<CpuFeature> features) {
  return std::ranges::any_of(features, [&](CpuFeature each) { return cpu.features.has(each); });
}

}  // namespace

Target Target::parse(std::string_view name) {
  if (const auto gpu = GpuTarget::parse(name)) return *gpu;
  if (const auto cpu = CpuTarget::parse(name)) return *cpu;
  fail(ErrorKind::Value, "unknown target '{}'; the targets are native, {}, and GPUs such as {}",
       name, join(cpu_level_names()), join(portable_gpu_names(), " and "));
}

std::vector<std::string> Target::feature_names() const {
  return is_gpu() ? std::vector{to_string(gpu())} : cpu().features.names();
}

int Target::lanes() const {
  return is_gpu() ? kGpuAlignment / size_in_bytes(DType::Float32) : cpu().lanes;
}

bool Target::has_fma() const { return is_gpu() || has_any(cpu(), {Fma, Neon}); }

bool Target::has_vector_rounding() const { return is_gpu() || has_any(cpu(), {Sse41, Neon}); }

bool Target::converts_from_float16() const { return is_gpu() || has_any(cpu(), {F16c, Neon}); }

bool Target::converts_to_float16() const { return is_gpu() && gpu().converts_to_float16(); }

std::string to_string(const Target& target) {
  return target.is_gpu() ? to_string(target.gpu()) : to_string(target.cpu());
}

}  // namespace wootz
