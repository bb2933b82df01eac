#include "runtime/tensor_binding.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/layout.h"
#include "runtime/storage.h"
#include "runtime/strided_copy.h"

namespace wootz {
namespace {

using Footprint = Workspace::Footprint;
using enum Region::Kind;

/// Sizes or strides, on the stack.
class Values {
 public:
  Values(std::span<const Sym> syms, std::span<const int64_t> symbols) : count_(syms.size()) {
    for (size_t i = 0; i < count_; ++i) values_[i] = syms[i].evaluate(symbols);
  }

  static Values strides_of(const TensorView& tensor) { return Values(tensor); }

  operator SizeSpan() const { return {values_.data(), count_}; }
  Sizes to_sizes() const { return {values_.data(), values_.data() + count_}; }

 private:
  explicit Values(const TensorView& tensor) : count_(tensor.shape.size()) {
    int64_t dense = 1;
    for (size_t d = count_; d-- > 0;) {
      values_[d] = tensor.strides != nullptr ? tensor.strides[d] : dense;
      // A shape that overflows here is refused by whatever takes the strides.
      __builtin_mul_overflow(dense, std::max<int64_t>(tensor.shape[d], 1), &dense);
    }
  }

  std::array<int64_t, kMaxRank> values_;
  size_t count_;
};

bool kernels_can_use(const TensorView& tensor, SizeSpan strides) {
  const auto alignment = static_cast<uintptr_t>(std::min(size_in_bytes(tensor.dtype), 8));
  return same_layout(tensor.shape, Values::strides_of(tensor), strides) && tensor.bit_offset == 0 &&
         (reinterpret_cast<uintptr_t>(tensor.data) & (alignment - 1)) == 0;
}

int64_t bytes_needed(DType dtype, SizeSpan shape, SizeSpan strides) {
  const Extent extent = extent_in_bytes(0, dtype, shape, strides);
  WOOTZ_ASSERT(extent.begin == 0);
  return extent.end;
}

std::string_view role_of(Region region) { return region.kind == Input ? "input" : "output"; }

}  // namespace

TensorBinding::TensorBinding(const Program& program, Workspace& workspace,
                             std::span<const TensorView> inputs,
                             std::span<const TensorView> outputs, std::span<Buffer> results,
                             int threads)
    : program_(program),
      workspace_(workspace),
      inputs_(inputs),
      outputs_(outputs),
      results_(results),
      threads_(threads) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    workspace.outputs[i] = {.provided = results.empty() || results[i].defined()};
  }
}

const TensorSpec& TensorBinding::spec_of(Region region) const {
  return (region.kind == Input ? program_.inputs : program_.outputs)[region.index];
}

void TensorBinding::bind_inputs() {
  workspace_.footprints.clear();
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const int64_t bytes = locate(inputs_[i], {Input, i}, program_.inputs[i].mutated);
    workspace_.region({Input, i}) = {inputs_[i].data, static_cast<size_t>(bytes)};
  }
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    Workspace::OutputState& state = workspace_.outputs[i];
    if (state.provided) state.bytes = locate(outputs_[i], {Output, i}, /*written=*/true);
  }
  check_sharing();

  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const TensorSpec& spec = program_.inputs[i];
    const TensorView& input = inputs_[i];
    const Values strides(spec.strides, workspace_.symbols);
    const bool direct = kernels_can_use(input, strides);
    Workspace::Staging& staging = workspace_.staged_inputs[i];
    staging.copy_back = spec.mutated && !direct;
    if (direct) continue;
    const std::span<std::byte> copy = workspace_.region({Input, i}) =
        staging.block.reserve(bytes_needed(spec.dtype, input.shape, strides));
    copy_strided({copy.data(), 0}, {input.data, input.bit_offset},
                 CopyLoops(input.shape, strides, Values::strides_of(input)), spec.dtype, threads_);
  }
}

int64_t TensorBinding::locate(const TensorView& tensor, Region region, bool written) {
  const std::string& name = spec_of(region).name;
  if (tensor.shape.size() > kMaxRank) {
    fail(ErrorKind::Value, "{} '{}' has {} axes, and the most is {}", role_of(region), name,
         tensor.shape.size(), kMaxRank);
  }
  const Values strides = Values::strides_of(tensor);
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
  if (tensor.data == nullptr) {
    fail(ErrorKind::Value, "{} '{}' has shape {} and a null data pointer", role_of(region), name,
         shape_to_string(tensor.shape));
  }
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  workspace_.footprints.push_back({address + extent.begin, address + extent.end, region});
  return extent.end;
}

// In the order of their addresses, a tensor overlaps an earlier one of some kind exactly if it
// overlaps the one that reaches furthest.
void TensorBinding::check_sharing() {
  std::ranges::sort(workspace_.footprints, {}, &Footprint::begin);
  Footprint input;
  Footprint mutated;
  Footprint output;
  const auto refuse = [&](Region written, Region other) {
    fail(ErrorKind::Value,
         "the model writes to input '{}', which shares memory with input '{}'; pass a copy of one",
         spec_of(written).name, spec_of(other).name);
  };
  for (const Footprint& next : workspace_.footprints) {
    if (next.region.kind == Output) {
      if (next.begin < output.end) {
        const auto [first, second] = std::minmax(output.region.index, next.region.index);
        fail(ErrorKind::Value, "outputs '{}' and '{}' share memory", program_.outputs[first].name,
             program_.outputs[second].name);
      }
      workspace_.outputs[next.region.index].overlaps_input = next.begin < input.end;
      output = next;
      continue;
    }
    if (next.begin < mutated.end) refuse(mutated.region, next.region);
    if (spec_of(next.region).mutated) {
      if (next.begin < input.end) refuse(next.region, input.region);
      mutated = next;
    }
    if (next.begin < output.end) workspace_.outputs[output.region.index].overlaps_input = true;
    if (next.end > input.end) input = next;
  }
}

void TensorBinding::bind_output(int index, int64_t bytes) {
  const TensorSpec& spec = program_.outputs[index];
  const Values shape(spec.shape, workspace_.symbols);
  const Values strides(spec.strides, workspace_.symbols);
  Workspace::OutputState& state = workspace_.outputs[index];
  Workspace::Staging& staging = workspace_.staged_outputs[index];
  std::span<std::byte>& region = workspace_.region({Output, index});
  state.allocated = true;
  staging.copy_back = false;
  if (state.provided) {
    check_provided(index, shape);
    const TensorView& output = outputs_[index];
    if (bytes <= state.bytes && !state.overlaps_input && kernels_can_use(output, strides)) {
      region = {output.data, static_cast<size_t>(state.bytes)};
      return;
    }
  }
  bytes = std::max(bytes, bytes_needed(spec.dtype, shape, strides));
  if (state.provided) {
    staging.copy_back = true;
    region = staging.block.reserve(bytes);
  } else {
    results_[index] = Buffer(std::make_shared<Storage>(Device::cpu(), bytes, /*pinned=*/false), 0,
                             spec.dtype, shape.to_sizes(), strides.to_sizes());
    region = span_from_first_element(results_[index]);
  }
}

void TensorBinding::check_provided(int index, SizeSpan shape) const {
  const TensorSpec& spec = program_.outputs[index];
  const TensorView& output = outputs_[index];
  if (output.dtype != spec.dtype) {
    fail(ErrorKind::Type, "output '{}' has dtype {}, but the result is {}", spec.name, output.dtype,
         spec.dtype);
  }
  if (!std::ranges::equal(output.shape, shape)) {
    fail(ErrorKind::Value, "output '{}' has shape {}, but the result has shape {}", spec.name,
         shape_to_string(output.shape), shape_to_string(shape));
  }
}

void TensorBinding::finish() {
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    if (workspace_.staged_inputs[i].copy_back) copy_back({Input, i}, inputs_[i]);
  }
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    WOOTZ_ASSERT(workspace_.outputs[i].allocated);
    if (workspace_.staged_outputs[i].copy_back) copy_back({Output, i}, outputs_[i]);
  }
}

void TensorBinding::copy_back(Region region, const TensorView& destination) const {
  const Values strides(spec_of(region).strides, workspace_.symbols);
  copy_strided({destination.data, destination.bit_offset}, {workspace_.region(region).data(), 0},
               CopyLoops(destination.shape, Values::strides_of(destination), strides),
               destination.dtype, threads_);
}

void TensorBinding::abandon() noexcept {
  for (size_t i = 0; i < results_.size(); ++i) {
    if (!workspace_.outputs[i].provided) results_[i] = {};
  }
}

}  // namespace wootz
