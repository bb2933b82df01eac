#include "runtime/tensor_checker.h"

#include <algorithm>

namespace wootz {
namespace {

using Footprint = RunState::Footprint;
using enum Region::Kind;

}  // namespace

StackSizes::StackSizes(std::span<const Sym> syms, std::span<const int64_t> symbols)
    : count_(syms.size()) {
  for (size_t i = 0; i < count_; ++i) values_[i] = syms[i].evaluate(symbols);
}

StackSizes::StackSizes(const TensorView& tensor) : count_(tensor.shape.size()) {
  int64_t dense = 1;
  for (size_t d = count_; d-- > 0;) {
    values_[d] = tensor.strides != nullptr ? tensor.strides[d] : dense;
    // A shape that overflows here is refused by whatever takes the strides.
    __builtin_mul_overflow(dense, std::max<int64_t>(tensor.shape[d], 1), &dense);
  }
}

bool kernels_can_use(const TensorView& tensor, Location start, SizeSpan strides) {
  const auto alignment = static_cast<uintptr_t>(std::min(size_in_bytes(tensor.dtype), 8));
  return same_layout(tensor.shape, StackSizes::strides_of(tensor), strides) &&
         tensor.bit_offset == 0 && (start.offset & (alignment - 1)) == 0;
}

int64_t bytes_needed(DType dtype, SizeSpan shape, SizeSpan strides) {
  const Extent extent = extent_in_bytes(0, dtype, shape, strides);
  WOOTZ_ASSERT(extent.begin == 0);
  return extent.end;
}

std::string_view role_of(Region region) { return region.kind == Input ? "input" : "output"; }

TensorChecker::TensorChecker(const Program& program, RunState& state)
    : program_(program), state_(state) {
  state.footprints.clear();
}

const TensorSpec& TensorChecker::spec_of(Region region) const {
  return (region.kind == Input ? program_.inputs : program_.outputs)[region.index];
}

int64_t TensorChecker::locate(const TensorView& tensor, Location start, Region region) {
  const bool written = region.kind == Output || spec_of(region).mutated;
  const std::string& name = spec_of(region).name;
  if (tensor.shape.size() > kMaxRank) {
    fail(ErrorKind::Value, "{} '{}' has {} axes, and the most is {}", role_of(region), name,
         tensor.shape.size(), kMaxRank);
  }
  const StackSizes strides = StackSizes::strides_of(tensor);
  Extent extent;
  try {
    extent = extent_in_bytes(tensor.bit_offset, tensor.dtype, tensor.shape, strides);
  } catch (const Error& error) {
    fail(error.kind(), "{} '{}': {}", role_of(region), name, error.what());
  }
  if (written && tensor.read_only) {
    fail(ErrorKind::Value, "the model writes to {} '{}', which is read-only", role_of(region),
         name);
  }
  if (written && repeats_elements(tensor.shape, strides)) {
    fail(ErrorKind::Value,
         "the model writes to {} '{}', whose elements share memory (strides {}); pass a copy",
         role_of(region), name, shape_to_string(strides));
  }
  if (extent.size() == 0) return 0;
  if (start == Location()) {
    fail(ErrorKind::Value, "{} '{}' has shape {} and a null data pointer", role_of(region), name,
         shape_to_string(tensor.shape));
  }
  state_.footprints.push_back({{start.allocation, start.offset + extent.begin},
                               {start.allocation, start.offset + extent.end},
                               region});
  return extent.end;
}

// In the order of their addresses, a tensor overlaps an earlier one of some kind exactly if it
// overlaps the one that reaches furthest.
void TensorChecker::check_sharing() {
  std::ranges::sort(state_.footprints, {}, &Footprint::begin);
  Footprint input;
  Footprint mutated;
  Footprint output;
  const auto refuse = [&](Region written, Region other) {
    fail(ErrorKind::Value,
         "the model writes to input '{}', which shares memory with input '{}'; pass a copy of one",
         spec_of(written).name, spec_of(other).name);
  };
  for (const Footprint& next : state_.footprints) {
    if (next.region.kind == Output) {
      if (next.begin < output.end) {
        const auto [first, second] = std::minmax(output.region.index, next.region.index);
        fail(ErrorKind::Value, "outputs '{}' and '{}' share memory", program_.outputs[first].name,
             program_.outputs[second].name);
      }
      state_.outputs[next.region.index].overlaps_input = next.begin < input.end;
      output = next;
      continue;
    }
    if (next.begin < mutated.end) refuse(mutated.region, next.region);
    if (spec_of(next.region).mutated) {
      if (next.begin < input.end) refuse(next.region, input.region);
      mutated = next;
    }
    if (next.begin < output.end) state_.outputs[output.region.index].overlaps_input = true;
    if (next.end > input.end) input = next;
  }
}

void TensorChecker::check_provided(int index, const TensorView& output, SizeSpan shape) const {
  const TensorSpec& spec = program_.outputs[index];
  if (output.dtype != spec.dtype) {
    fail(ErrorKind::Type, "output '{}' has dtype {}, but the result is {}", spec.name, output.dtype,
         spec.dtype);
  }
  if (!std::ranges::equal(output.shape, shape)) {
    fail(ErrorKind::Value, "output '{}' has shape {}, but the result has shape {}", spec.name,
         shape_to_string(output.shape), shape_to_string(shape));
  }
}

}  // namespace wootz
