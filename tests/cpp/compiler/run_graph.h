// Compiles and runs hand-built graphs.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "compiler/compile.h"
#include "drivers/registry.h"
#include "execute/executable.h"
#include "graph/builder.h"

namespace wootz {

template <class T>
std::span<T> elements(const Buffer& buffer) {
  return {reinterpret_cast<T*>(buffer.data()), static_cast<size_t>(buffer.num_elements())};
}

template <class T>
Buffer buffer_of(DType dtype, const std::vector<T>& values) {
  Buffer buffer(dtype, {static_cast<int64_t>(values.size())});
  std::ranges::copy(values, elements<T>(buffer).begin());
  return buffer;
}

/// That of this architecture. On x86 it has no FMA and no rounding instructions.
inline const char* baseline_name() {
  return Target::parse("x86-64").runs_on_host() ? "x86-64" : "aarch64";
}

/// The baseline, and this CPU: with 8 lanes, and with the schedules of the newest AVX-512.
inline std::vector<Target> test_targets() {
  std::vector<Target> targets;
  for (const char* name :
       {baseline_name(), "native:lanes=8", "native:emulate=x86-64-v4+vnni+bf16"}) {
    targets.push_back(Target::parse(name));
  }
  return targets;
}

/// The CPU, or the first device of a GPU target's kind.
inline Device device_for(const Target& target) {
  return target.is_gpu() ? find_device(target.device_kind()) : Device::cpu();
}

inline Buffer run_graph(GraphBuilder& b, Value result, const std::vector<Buffer>& inputs,
                        const Target& target) {
  b.graph().outputs = {{"result", result}};
  const Executable executable(compile(b.finish(), {.target = target}), device_for(target));
  Buffer output;
  executable.run(inputs, {&output, 1}, {});
  return output;
}

}  // namespace wootz
