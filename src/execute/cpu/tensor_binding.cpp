#include "execute/cpu/tensor_binding.h"

#include <algorithm>
#include <utility>

#include "device/layout.h"
#include "device/storage.h"
#include "device/strided_copy.h"

namespace wootz {
namespace {

using enum Region::Kind;

Location start_of(const TensorView& tensor) {
  return {.offset = reinterpret_cast<uintptr_t>(tensor.data)};
}

}  // namespace

TensorBinding::TensorBinding(const Program& program, Workspace& workspace,
                             std::span<const TensorView> inputs,
                             std::span<const TensorView> outputs, std::span<Buffer> results,
                             int threads)
    : program_(program),
      workspace_(workspace),
      checker_(program, workspace),
      inputs_(inputs),
      outputs_(outputs),
      results_(results),
      threads_(threads) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    workspace.outputs[i] = {.provided = results.empty() || results[i].defined()};
  }
}

void TensorBinding::bind_inputs() {
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const int64_t bytes = checker_.locate(inputs_[i], start_of(inputs_[i]), {Input, i});
    workspace_.region({Input, i}) = {inputs_[i].data, static_cast<size_t>(bytes)};
  }
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    RunState::Output& state = workspace_.outputs[i];
    if (!state.provided) continue;
    state.bytes = checker_.locate(outputs_[i], start_of(outputs_[i]), {Output, i});
  }
  checker_.check_sharing();

  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const TensorSpec& spec = program_.inputs[i];
    const TensorView& input = inputs_[i];
    const StackSizes strides(spec.strides, workspace_.symbols);
    const bool direct = kernels_can_use(input, start_of(input), strides);
    workspace_.copies_input_back[i] = spec.mutated && !direct;
    if (direct) continue;
    const std::span<std::byte> copy = workspace_.region({Input, i}) =
        workspace_.reserve_stand_in(bytes_needed(spec.dtype, input.shape, strides));
    copy_strided({copy.data(), 0}, {input.data, input.bit_offset},
                 CopyLoops(input.shape, strides, StackSizes::strides_of(input)), spec.dtype,
                 threads_);
  }
}

void TensorBinding::bind_output(int index, int64_t bytes) {
  const TensorSpec& spec = program_.outputs[index];
  const StackSizes shape(spec.shape, workspace_.symbols);
  const StackSizes strides(spec.strides, workspace_.symbols);
  RunState::Output& state = workspace_.outputs[index];
  std::span<std::byte>& region = workspace_.region({Output, index});
  state.allocated = true;
  workspace_.copies_output_back[index] = false;
  if (state.provided) {
    const TensorView& output = outputs_[index];
    checker_.check_provided(index, output, shape);
    if (bytes <= state.bytes && !state.overlaps_input &&
        kernels_can_use(output, start_of(output), strides)) {
      region = {output.data, static_cast<size_t>(state.bytes)};
      return;
    }
  }
  bytes = std::max(bytes, bytes_needed(spec.dtype, shape, strides));
  if (state.provided) {
    workspace_.copies_output_back[index] = true;
    region = workspace_.reserve_stand_in(bytes);
  } else {
    results_[index] = Buffer(std::make_shared<Storage>(Device::cpu(), bytes, /*pinned=*/false), 0,
                             spec.dtype, shape.to_sizes(), strides.to_sizes());
    region = span_from_first_element(results_[index]);
    workspace_.result_bytes += bytes;
  }
}

void TensorBinding::finish() {
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    if (workspace_.copies_input_back[i]) copy_back({Input, i}, inputs_[i]);
  }
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    WOOTZ_ASSERT(workspace_.outputs[i].allocated);
    if (workspace_.copies_output_back[i]) copy_back({Output, i}, outputs_[i]);
  }
}

void TensorBinding::copy_back(Region region, const TensorView& destination) const {
  const StackSizes strides(checker_.spec_of(region).strides, workspace_.symbols);
  copy_strided({destination.data, destination.bit_offset}, {workspace_.region(region).data(), 0},
               CopyLoops(destination.shape, StackSizes::strides_of(destination), strides),
               destination.dtype, threads_);
}

void TensorBinding::abandon() noexcept {
  for (size_t i = 0; i < results_.size(); ++i) {
    if (!workspace_.outputs[i].provided) results_[i] = {};
  }
}

}  // namespace wootz
