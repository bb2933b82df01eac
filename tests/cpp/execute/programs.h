// Parts for Programs made by hand around the test kernel.
#pragma once

#include <fstream>
#include <iterator>
#include <string>
#include <utility>

#include "execute/test_kernel.h"
#include "program/program.h"

namespace wootz {

inline Kernel test_kernel() {
  std::ifstream file(TEST_KERNEL_PATH, std::ios::binary);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  const auto bytes = std::as_bytes(std::span(text));
  return {"test", {bytes.begin(), bytes.end()}};
}

inline Sym size_symbol(int id, int64_t most = INT64_MAX) { return Sym::symbol(id, {0, most}, 8); }

inline TensorSpec integer_spec(std::string name, const Shape& shape, bool mutated = false) {
  return {std::move(name), DType::Int64, shape, contiguous_strides(shape), mutated};
}

inline Address input(int index) { return {{Region::Kind::Input, index}, 0}; }
inline Address output(int index) { return {{Region::Kind::Output, index}, 0}; }
inline Address weight(int index) { return {{Region::Kind::Weight, index}, 0}; }
inline Address arena(int index) { return {{Region::Kind::Arena, index}, 0}; }

inline Step allocate(const Address& address, const Sym& elements) {
  return {step::Allocate{address.region, elements * 8}};
}

inline Step launch(TestOperation operation, std::vector<Address> buffers, const Sym& tasks,
                   const Sym& scalar = 0) {
  return {
      step::Launch{.buffers = std::move(buffers),
                   .scalars = {int64_t{operation}, scalar},
                   .tasks = tasks,
                   .scratch_bytes = operation == kViaScratch ? 512 : 0,
                   .faults = {{ErrorKind::Index, "index {value} is out of range for size {limit}"}},
                   .flops = tasks}};
}

inline Step joined(Step launch) {
  std::get<step::Launch>(launch.action).joins_previous = true;
  return launch;
}

/// out = (a + b) + b, through the arena and scratch.
inline Program sum_program(const Shape& shape) {
  const Sym count = element_count(shape);
  return {.target = Target::host(),
          .symbol_count = 2,
          .segment_count = 1,
          .inputs = {integer_spec("a", shape), integer_spec("b", shape)},
          .outputs = {integer_spec("out", shape)},
          .kernels = {test_kernel()},
          .steps = {allocate(arena(0), count), allocate(output(0), count),
                    launch(kAdd, {output(0), input(0), input(1)}, count),
                    launch(kViaScratch, {arena(0), output(0)}, count),
                    launch(kAdd, {output(0), arena(0), input(1)}, count)}};
}

}  // namespace wootz
