#include "execute/executable.h"

#include <utility>

#include "device/backend.h"
#include "execute/cpu/runner.h"
#include "execute/gpu/runner.h"
#include "execute/input_checker.h"
#include "execute/tensor_checker.h"
#include "os/host_info.h"
#include "program/validate.h"

namespace wootz {
namespace {

std::shared_ptr<const Program> validated(Program program, const Device& device) {
  require_support(program.target, device);
  validate_program(program);
  return std::make_shared<const Program>(std::move(program));
}

void check_input_count(const Program& program, size_t inputs) {
  if (inputs == program.inputs.size()) return;
  fail(ErrorKind::Type, "the model takes {} inputs, but got {}", program.inputs.size(), inputs);
}

void check_call(const Program& program, size_t inputs, size_t outputs, const RunOptions& options) {
  if (options.threads < 1 || options.threads > kMaxThreads) {
    fail(ErrorKind::Value, "threads must be from 1 to {}, not {}", kMaxThreads, options.threads);
  }
  check_input_count(program, inputs);
  if (outputs != program.outputs.size()) {
    fail(ErrorKind::Type, "the model has {} outputs, but got room for {}", program.outputs.size(),
         outputs);
  }
}

}  // namespace

std::optional<GpuTarget> gpu_target_of(const Device& device) {
  std::optional<GpuTarget> target = device.backend().gpu_target();
  if (target || device.is_host()) return target;
  fail(ErrorKind::NotImplemented, "{} takes no generated kernels, so it cannot run models", device);
}

void require_support(const Target& target, const Device& device) {
  if (device.is_host()) {
    if (!target.is_gpu()) return require_host_support(target.cpu());
    fail(ErrorKind::Value, "code for {} does not run on the CPU; choose the device '{}'", target,
         target.device_kind());
  }
  const GpuTarget own = *gpu_target_of(device);
  const std::optional<std::string> reason =
      target.is_gpu() ? why_unfit(target.gpu(), own) : format("the code is for a CPU, {}", target);
  if (reason) fail(ErrorKind::Value, "{} ({}) cannot run this: {}", device, device.name(), *reason);
}

struct Executable::Loaded {
  Loaded(Program source, const Device& device)
      : program(validated(std::move(source), device)),
        device(device),
        checker(program->inputs, program->symbol_count) {
    if (device.is_host()) {
      cpu.emplace(*program, checker);
    } else {
      gpu.emplace(program, checker, device);
    }
  }

  std::shared_ptr<const Program> program;  // a GPU's queued work may outlive the Executable
  Device device;
  InputChecker checker;
  std::optional<CpuRunner> cpu;
  std::optional<gpu::Runner> gpu;
};

Executable::Executable(Program program) : Executable(std::move(program), Device::cpu()) {}

Executable::Executable(Program program, const Device& device)
    : loaded_(std::make_unique<Loaded>(std::move(program), device)) {}

Executable::Executable(Executable&&) noexcept = default;
Executable& Executable::operator=(Executable&&) noexcept = default;
Executable::~Executable() = default;

const Program& Executable::program() const { return *loaded_->program; }
const Device& Executable::device() const { return loaded_->device; }

void Executable::run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
                     const RunOptions& options) const {
  check_call(program(), inputs.size(), outputs.size(), options);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined()) continue;
    fail(ErrorKind::Type, "input '{}' is missing", program().inputs[i].name);
  }
  if (loaded_->cpu) return loaded_->cpu->run(inputs, outputs, options);
  loaded_->gpu->run(inputs, outputs, options);
}

void Executable::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                     const RunOptions& options) const {
  check_call(program(), inputs.size(), outputs.size(), options);
  if (loaded_->cpu) return loaded_->cpu->run(inputs, outputs, options);
  std::vector<Buffer> results = buffers_over(outputs, program().outputs, "output");
  RunOptions waiting = options;
  waiting.results_on_host = true;
  loaded_->gpu->run(buffers_over(inputs, program().inputs, "input"), results, waiting);
}

void Executable::solve_symbols(std::span<const TensorView> inputs,
                               std::span<int64_t> symbols) const {
  WOOTZ_ASSERT(std::ssize(symbols) >= program().symbol_count);
  check_input_count(program(), inputs.size());
  loaded_->checker.check(inputs, symbols);
}

std::vector<Buffer> buffers_over(std::span<const TensorView> views,
                                 std::span<const TensorSpec> specs, std::string_view role) {
  std::vector<Buffer> buffers;
  for (const TensorView& view : views) {
    WOOTZ_ASSERT(buffers.size() < specs.size() && view.bit_offset == 0 &&
                 view.shape.size() <= kMaxRank);
    try {
      buffers.push_back(Buffer::wrap(view.data, view.dtype, {view.shape.begin(), view.shape.end()},
                                     StackSizes::strides_of(view).to_sizes(), nullptr,
                                     view.read_only));
    } catch (const Error& error) {
      fail(error.kind(), "{} '{}': {}", role, specs[buffers.size()].name, error.what());
    }
  }
  return buffers;
}

}  // namespace wootz
