#include "runtime/tensor_binding.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/layout.h"
#include "runtime/storage.h"
#include "runtime/strided_copy.h"

namespace wootz {
namespace {

/// Evaluated sizes or strides, on the stack.
class Values {
 public:
  Values(std::span<const Sym> syms, std::span<const int64_t> symbols) : count_(syms.size()) {
    for (size_t i = 0; i < count_; ++i) values_[i] = syms[i].evaluate(symbols);
  }

  operator SizeSpan() const { return {values_.data(), count_}; }
  Sizes to_sizes() const { return {values_.data(), values_.data() + count_}; }

 private:
  std::array<int64_t, kMaxRank> values_;
  size_t count_;
};

bool kernels_can_use(const Buffer& tensor, SizeSpan strides) {
  const auto alignment = static_cast<uintptr_t>(std::min(size_in_bytes(tensor.dtype()), 8));
  return same_layout(tensor.shape(), tensor.strides(), strides) && tensor.bit_offset() % 8 == 0 &&
         (reinterpret_cast<uintptr_t>(tensor.data()) & (alignment - 1)) == 0;
}

int64_t bytes_needed(DType dtype, SizeSpan shape, SizeSpan strides) {
  const Extent extent = extent_in_bytes(0, dtype, shape, strides);
  WOOTZ_ASSERT(extent.begin == 0);
  return extent.end;
}

void check_writable(const Buffer& tensor, std::string_view role, const std::string& name) {
  if (tensor.read_only()) {
    fail(ErrorKind::Value, "the model writes to {} '{}', which is read-only", role, name);
  }
  if (repeats_elements(tensor.shape(), tensor.strides())) {
    fail(ErrorKind::Value,
         "the model writes to {} '{}', whose elements share memory (strides {}); pass a copy", role,
         name, shape_to_string(tensor.strides()));
  }
}

}  // namespace

TensorBinding::TensorBinding(const Program& program, Workspace& workspace,
                             std::span<const Buffer> inputs, std::span<Buffer> outputs, int threads)
    : program_(program),
      workspace_(workspace),
      inputs_(inputs),
      outputs_(outputs),
      threads_(threads) {
  if (outputs.size() != program.outputs.size()) {
    fail(ErrorKind::Type, "the model has {} outputs, but got room for {}", program.outputs.size(),
         outputs.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    workspace.outputs[i] = {.provided = outputs[i].defined()};
  }
}

void TensorBinding::bind_inputs() {
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    const TensorSpec& spec = program_.inputs[i];
    const Buffer& input = inputs_[i];
    if (spec.mutated) check_mutated(i);
    input.storage()->wait_for(spec.mutated ? Access::Write : Access::Read);
    const Values strides(spec.strides, workspace_.symbols);
    const bool direct = kernels_can_use(input, strides);
    Workspace::Staging& staging = workspace_.staged_inputs[i];
    staging.copy_back = spec.mutated && !direct;
    std::span<std::byte>& region = workspace_.region({Region::Kind::Input, i});
    if (direct) {
      region = span_from_first_element(input);
      continue;
    }
    region = staging.block.reserve(bytes_needed(spec.dtype, input.shape(), strides));
    copy_strided({region.data(), 0}, host_position(input),
                 CopyLoops(input.shape(), strides, input.strides()), spec.dtype, threads_);
  }
}

void TensorBinding::check_mutated(int index) const {
  const std::string& name = program_.inputs[index].name;
  check_writable(inputs_[index], "input", name);
  for (int other = 0; other < std::ssize(inputs_); ++other) {
    if (other == index || !inputs_[index].may_overlap(inputs_[other])) continue;
    fail(ErrorKind::Value,
         "the model writes to input '{}', which shares memory with input '{}'; pass a copy of one",
         name, program_.inputs[other].name);
  }
}

void TensorBinding::bind_output(int index, int64_t bytes) {
  const TensorSpec& spec = program_.outputs[index];
  const Values shape(spec.shape, workspace_.symbols);
  const Values strides(spec.strides, workspace_.symbols);
  const int64_t own_bytes = bytes_needed(spec.dtype, shape, strides);
  bytes = std::max(bytes, own_bytes);
  Buffer& output = outputs_[index];
  bool direct = true;
  if (workspace_.outputs[index].provided) {
    check_provided(index, shape);
    output.synchronize();
    const auto overlaps = [&](const Buffer& input) { return output.may_overlap(input); };
    direct = bytes == own_bytes && kernels_can_use(output, strides) &&
             std::ranges::none_of(inputs_, overlaps);
  } else {
    output = Buffer(std::make_shared<Storage>(Device::cpu(), bytes, /*pinned=*/false), 0,
                    spec.dtype, shape.to_sizes(), strides.to_sizes());
  }
  Workspace::Staging& staging = workspace_.staged_outputs[index];
  staging.copy_back = !direct;
  workspace_.region({Region::Kind::Output, index}) =
      direct ? span_from_first_element(output) : staging.block.reserve(bytes);
  workspace_.outputs[index].allocated = true;
}

void TensorBinding::check_provided(int index, SizeSpan shape) const {
  const TensorSpec& spec = program_.outputs[index];
  const Buffer& output = outputs_[index];
  if (output.dtype() != spec.dtype) {
    fail(ErrorKind::Type, "output '{}' has dtype {}, but the result is {}", spec.name,
         output.dtype(), spec.dtype);
  }
  if (!std::ranges::equal(output.shape(), shape)) {
    fail(ErrorKind::Value, "output '{}' has shape {}, but the result has shape {}", spec.name,
         shape_to_string(output.shape()), shape_to_string(shape));
  }
  if (!output.in_host_memory()) {
    fail(ErrorKind::Value, "output '{}' is on {}, but the model runs on the CPU", spec.name,
         output.device());
  }
  check_writable(output, "output", spec.name);
  for (int other = 0; other < index; ++other) {
    if (!workspace_.outputs[other].provided || !output.may_overlap(outputs_[other])) continue;
    fail(ErrorKind::Value, "outputs '{}' and '{}' share memory", program_.outputs[other].name,
         spec.name);
  }
}

void TensorBinding::release_input(int index) const { inputs_[index].release_pages(); }

void TensorBinding::finish() {
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    copy_back(program_.inputs[i], workspace_.staged_inputs[i],
              workspace_.region({Region::Kind::Input, i}).data(), inputs_[i]);
  }
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    WOOTZ_ASSERT(workspace_.outputs[i].allocated);
    copy_back(program_.outputs[i], workspace_.staged_outputs[i],
              workspace_.region({Region::Kind::Output, i}).data(), outputs_[i]);
  }
}

void TensorBinding::copy_back(const TensorSpec& spec, const Workspace::Staging& staging,
                              std::byte* source, const Buffer& destination) const {
  if (!staging.copy_back) return;
  const Values strides(spec.strides, workspace_.symbols);
  copy_strided(host_position(destination), {source, 0},
               CopyLoops(destination.shape(), destination.strides(), strides), spec.dtype,
               threads_);
}

void TensorBinding::abandon() noexcept {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!workspace_.outputs[i].provided) outputs_[i] = {};
  }
}

}  // namespace wootz
