#include "execute/gpu/runner.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "device/profiler.h"
#include "device/storage.h"
#include "execute/gpu/binding.h"
#include "execute/gpu/call.h"
#include "execute/gpu/weight_copies.h"
#include "execute/step_interpreter.h"

namespace wootz::gpu {
namespace {

/// Turns the steps of one run into commands. It waits for the device only for a value that the host
/// needs.
class Interpreter : public StepInterpreter<Interpreter> {
 public:
  Interpreter(const Program& program, const InputChecker& checker, Workspace& workspace, Call& call,
              Binding& tensors, bool is_timed)
      : StepInterpreter(checker, workspace),
        program_(program),
        workspace_(workspace),
        call_(call),
        tensors_(tensors),
        is_timed_(is_timed) {}

  using StepInterpreter::operator();

  /// See undo.h.
  void run_all_or_nothing(size_t start_of_commit) {
    const std::span<const Step> steps = program_.steps;
    run(steps.first(start_of_commit));
    call_.start_commit();
    run(steps.subspan(start_of_commit));
  }

  void note_undo(const Steps& steps) {
    if (!steps.empty()) call_.add_undo([&] { run(steps); });
  }

  void run(std::span<const Step> steps) {
    for (const Step& step : steps) std::visit(*this, step.action);
  }

  void operator()(const step::Launch& step) {
    Launch launch{.step = &step, .groups = value(step.tasks)};
    if (launch.groups <= 0) return;
    WOOTZ_ASSERT(launch.groups <= INT64_MAX / program_.kernels[step.kernel].group_size);
    launch.buffers.reserve(step.buffers.size());
    for (const Address& address : step.buffers) {
      launch.buffers.emplace_back(call_.pointer(address.region)).offset +=
          value(address.byte_offset);
    }
    for (const Sym& scalar : step.scalars) launch.scalars.push_back(value(scalar));
    if (const int64_t bytes = value(step.scratch_bytes); bytes > 0) {
      launch.scratch = call_.reserve(workspace_.scratch, bytes).pointer().memory;
    }
    if (is_timed_) {
      launch.flops = value(step.flops);
      launch.bytes_moved = value(step.bytes_moved);
    }
    call_.add(std::move(launch));
  }

  void operator()(const step::Copy& copy) {
    const int64_t bytes = value(copy.bytes);
    if (bytes == 0) return;
    const Pointer to = checked_span(copy.destination, bytes).pointer();
    Pointer from = checked_span(copy.source, bytes).pointer();
    if (to == from) return;
    if (to.memory == from.memory && std::abs(to.offset - from.offset) < bytes) {
      const Pointer between = call_.reserve(between_, bytes).pointer();
      call_.add(Copy{between, from, bytes});
      from = between;
    }
    call_.add(Copy{to, from, bytes});
  }

  void read(const Address& source, std::span<std::byte> bytes) {
    const int64_t size = std::ssize(bytes);
    const Buffer scalar(DType::UInt8, {size});
    call_.transfer(scalar, checked_span(source, size).as_buffer(DType::UInt8, {size}, {1}));
    call_.wait();
    std::ranges::copy(scalar.bytes(), bytes.begin());
  }

  void operator()(const step::Allocate& allocate) {
    const Region region = allocate.region;
    const int64_t bytes = value(allocate.bytes);
    if (region.kind == Region::Kind::Output) return tensors_.bind_output(region.index, bytes);
    call_.bind(region, call_.reserve(workspace_.segments[region.index], bytes));
  }

  void operator()(const step::StartHostCall& step) {
    const std::shared_ptr<const HostCallee> callee =
        find_host_callee(step.function, call_.device());
    const bool is_on_device = callee->device == call_.device();
    const std::vector<Buffer> arguments = arguments_for(step, is_on_device ? &*callee : nullptr);
    std::vector<Buffer> results;
    for (const step::HostTensor& result : step.results) results.push_back(on_device(result));
    if (is_on_device) {
      call_.submit();
      return start_call(step.ticket, [&] { return callee->function(arguments, results); });
    }
    std::vector<Buffer> answers;
    for (const Buffer& result : results) answers.push_back(host_twin(result));
    start_call(step.ticket, [&]() -> HostCallWait {
      return [wait = callee->function(arguments, answers), &call = call_, arguments, answers,
              results] {
        if (wait) wait();
        for (size_t i = 0; i < results.size(); ++i) call.transfer(results[i], answers[i]);
      };
    });
  }

  void operator()(const step::Release& /*release*/) {}

 private:
  Span checked_span(const Address& address, int64_t bytes) const {
    const Span region = call_.region(address.region);
    return region.from(checked_offset(address, bytes, region.bytes));
  }

  Buffer on_device(const step::HostTensor& tensor) const {
    const StackSizes shape(tensor.spec.shape, workspace_.symbols);
    const StackSizes strides(tensor.spec.strides, workspace_.symbols);
    return checked_span(tensor.address, bytes_needed(tensor.spec.dtype, shape, strides))
        .as_buffer(tensor.spec.dtype, shape.to_sizes(), strides.to_sizes());
  }

  /// All are on the host, but for the tensors of a function that takes them on the device.
  std::vector<Buffer> arguments_for(const step::StartHostCall& step,
                                    const HostCallee* device_function) {
    const auto stays = [&](size_t position) {
      if (device_function == nullptr || !device_function->schema) return device_function != nullptr;
      const std::vector<std::string>& types = device_function->schema->parameter_types;
      return types.size() != step.arguments.size() || types[position].starts_with("Tensor");
    };
    std::vector<Buffer> arguments;
    bool must_wait = false;
    for (const step::HostTensor& argument : step.arguments) {
      const Buffer tensor = on_device(argument);
      const Region region = argument.address.region;
      if (stays(arguments.size())) {
        arguments.push_back(tensor);
      } else if (region.kind == Region::Kind::Weight) {
        const Buffer& weight = program_.weights[region.index];
        arguments.emplace_back(weight.storage(), weight.bit_offset() + tensor.bit_offset(),
                               tensor.dtype(), tensor.shape(), tensor.strides());
      } else {
        call_.transfer(arguments.emplace_back(host_twin(tensor)), tensor);
        must_wait = true;
      }
    }
    if (must_wait) call_.wait();
    return arguments;
  }

  const Program& program_;
  Workspace& workspace_;
  Call& call_;
  Binding& tensors_;
  bool is_timed_;
  GrowingStorage between_;  // for a copy whose sides overlap
};

}  // namespace

Runner::Runner(const std::shared_ptr<const Program>& program, const InputChecker& checker,
               const Device& device)
    : program_(*program),
      checker_(checker),
      device_(device),
      start_of_commit_(start_of_commit(*program)),
      weights_(
          std::make_shared<const std::vector<Buffer>>(upload_weights(program->weights, device))),
      workspaces_(
          std::make_shared<WorkspacePool>(std::make_shared<const Kernels>(program, device))) {
  register_workspaces(workspaces_, device);
}

void Runner::run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
                 const RunOptions& options) {
  device_.require_usable();
  WOOTZ_ASSERT(Timeline::of_this_thread() == nullptr);  // such a thread cannot wait
  const Stream stream = Stream::current(device_);
  WorkspacePool::Lease lease(*workspaces_, stream);
  Workspace& workspace = lease.workspace();
  Call call(program_, weights_, workspace, stream, options.timings);
  Binding tensors(program_, workspace, call, inputs, outputs, options);
  try {
    tensors.bind_inputs(checker_);
    Interpreter(program_, checker_, workspace, call, tensors,
                options.timings != nullptr || is_profiling())
        .run_all_or_nothing(start_of_commit_);
    tensors.finish();
  } catch (...) {
    tensors.abandon();
    call.abort();
    // As on the CPU, the steps before the error run, and their fault comes first.
    call.wait();
    throw;
  }
  try {
    if (call.will_wait()) return call.wait();
    call.submit();
  } catch (...) {
    tensors.abandon();
    throw;
  }
}

}  // namespace wootz::gpu
