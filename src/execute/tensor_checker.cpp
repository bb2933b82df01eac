#include "execute/tensor_checker.h"

#include <algorithm>

#include "execute/overlap.h"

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
  if (written && overlaps_itself(tensor)) {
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
                               region,
                               tensor,
                               start});
  return extent.end;
}

void TensorChecker::check_sharing() {
  std::vector<Footprint>& footprints = state_.footprints;
  std::ranges::sort(footprints, {}, &Footprint::begin);
  for (auto first = footprints.begin(); first != footprints.end(); ++first) {
    for (auto next = first + 1; next != footprints.end() && next->begin < first->end; ++next)
      check_neighbours(*first, *next);
  }
}

// Tensors that only interleave, as the halves of a matrix do, have gaps. Kernels write to none that
// has, so what is written goes through a copy, and comes back element by element.
void TensorChecker::check_neighbours(const Footprint& a, const Footprint& b) {
  if (a.region.kind != b.region.kind) {
    state_.outputs[(a.region.kind == Output ? a : b).region.index].overlaps_input = true;
    return;
  }
  const TensorSpec& first = spec_of({a.region.kind, std::min(a.region.index, b.region.index)});
  const TensorSpec& second = spec_of({a.region.kind, std::max(a.region.index, b.region.index)});
  if (a.region.kind == Input && !first.mutated && !second.mutated) return;
  if (!share_bytes(a.tensor, b.tensor, static_cast<int64_t>(b.start.offset - a.start.offset)))
    return;
  if (a.region.kind == Output)
    fail(ErrorKind::Value, "outputs '{}' and '{}' share memory", first.name, second.name);
  fail(ErrorKind::Value,
       "the model writes to input '{}', which shares memory with input '{}'; pass a copy of one",
       (first.mutated ? first : second).name, (first.mutated ? second : first).name);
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
