#include "runtime/executable.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "runtime/host_info.h"
#include "runtime/input_checker.h"
#include "runtime/layout.h"
#include "runtime/loaded_code.h"
#include "runtime/profiler.h"
#include "runtime/storage.h"
#include "runtime/strided_copy.h"
#include "runtime/tensor_binding.h"
#include "runtime/thread_pool.h"
#include "runtime/validate_program.h"
#include "runtime/workspace.h"

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;

/// Carries out the steps of one run.
class Interpreter {
 public:
  Interpreter(const Program& program, const LoadedCode& code, const InputChecker& checker,
              Workspace& workspace, TensorBinding& tensors, std::span<const Buffer> releasable,
              const RunOptions& options)
      : program_(program),
        code_(code),
        checker_(checker),
        workspace_(workspace),
        tensors_(tensors),
        releasable_(releasable),
        options_(options),
        team_(options.threads) {}
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  /// Calls that an error left pending still use the workspace, so they are waited for.
  ~Interpreter() {
    for (const Workspace::PendingCall& call : workspace_.pending_calls) {
      try {
        call.wait();
      } catch (...) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
      }
    }
    workspace_.pending_calls.clear();
  }

  void run(const Steps& steps) {
    for (auto next = steps.begin(); next != steps.end();) {
      const auto* launch = std::get_if<step::Launch>(&next->action);
      if (launch == nullptr || options_.timings != nullptr || is_profiling()) {
        std::visit(*this, next++->action);
        continue;
      }
      workspace_.launches.clear();
      do {
        add_to_group(*launch);
        launch = ++next == steps.end() ? nullptr : std::get_if<step::Launch>(&next->action);
      } while (launch != nullptr && launch->joins_previous);
      workspace_.launches.run(team_);
    }
  }

  /// Runs it alone, and times it.
  void operator()(const step::Launch& launch) {
    if (value(launch.tasks) <= 0) return;
    const ProfileScope scope(Activity::Kernel, program_.kernels[launch.kernel].name, Device::cpu(),
                             value(launch.bytes_moved));
    const Clock::time_point start = Clock::now();
    workspace_.launches.clear();
    add_to_group(launch);
    workspace_.launches.run(team_);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    if (options_.timings == nullptr) return;
    options_.timings->push_back(
        {&launch, elapsed.count(), value(launch.flops), value(launch.bytes_moved)});
  }

  void operator()(const step::Copy& copy) {
    const int64_t bytes = value(copy.bytes);
    if (bytes == 0) return;
    std::byte* to = checked_pointer(copy.destination, bytes);
    const std::byte* from = checked_pointer(copy.source, bytes);
    const ProfileScope scope(Activity::Copy, "host to host", Device::cpu(), bytes);
    if (to < from + bytes && from < to + bytes) {
      std::memmove(to, from, bytes);
    } else {
      copy_bytes(to, from, bytes, team_);
    }
  }

  void operator()(const step::EvaluateSize& size) {
    workspace_.symbols[size.symbol] = value(size.value);
  }

  void operator()(const step::ReadScalar& read) {
    const int bytes = read.dtype == DType::Bool ? 1 : sizeof(int64_t);
    int64_t value = 0;
    std::memcpy(&value, checked_pointer(read.source, bytes), bytes);
    workspace_.symbols[read.symbol] = value;
  }

  void operator()(const step::Allocate& allocate) {
    const Region region = allocate.region;
    if (region.kind == Region::Kind::Output) {
      tensors_.bind_output(region.index, value(allocate.bytes));
    } else {
      workspace_.region(region) = workspace_.segments[region.index].reserve(value(allocate.bytes));
    }
  }

  void operator()(const step::Check& check) {
    if (value(check.condition) != 0) return;
    if (check.condition.is_constant()) throw Error(ErrorKind::Value, check.message);
    fail(ErrorKind::Value, "{} ({})", check.message,
         checker_.describe_symbols(check.condition, workspace_.symbols));
  }

  void operator()(const step::If& branch) {
    run(value(branch.condition) != 0 ? branch.then_steps : branch.else_steps);
  }

  void operator()(const step::While& loop) {
    for (run(loop.test); value(loop.condition) != 0; run(loop.test)) run(loop.body);
  }

  void operator()(const step::StartHostCall& call) {
    workspace_.pending_calls.reserve(workspace_.pending_calls.size() + 1);
    HostCallWait wait =
        start_host_call(call.function, host_tensors(call.arguments), host_tensors(call.results));
    if (wait) workspace_.pending_calls.push_back({call.ticket, std::move(wait)});
  }

  void operator()(const step::WaitHostCall& wait) {
    auto& pending = workspace_.pending_calls;
    const auto call = std::ranges::find(pending, wait.ticket, &Workspace::PendingCall::ticket);
    if (call == pending.end()) return;
    const HostCallWait finish = std::move(call->wait);
    pending.erase(call);
    finish();
  }

  void operator()(const step::Release& release) {
    if (!releasable_.empty()) releasable_[release.input].release_pages();
  }

 private:
  int64_t value(const Sym& sym) const { return sym.evaluate(workspace_.symbols); }

  std::byte* checked_pointer(const Address& address, int64_t bytes) const {
    const std::span<std::byte> region = workspace_.region(address.region);
    const int64_t offset = value(address.byte_offset);
    WOOTZ_ASSERT(offset >= 0 && bytes >= 0 && bytes <= std::ssize(region) - offset);
    return region.data() + offset;
  }

  void add_to_group(const step::Launch& launch) {
    const int64_t tasks = value(launch.tasks);
    if (tasks <= 0) return;
    LaunchGroup& group = workspace_.launches;
    group.add(launch, code_.entry(launch.kernel), tasks, value(launch.grain),
              value(launch.scratch_bytes));
    for (const Address& address : launch.buffers) {
      group.add_buffer(workspace_.region(address.region).data() + value(address.byte_offset));
    }
    for (const Sym& scalar : launch.scalars) group.add_scalar(value(scalar));
  }

  std::vector<Buffer> host_tensors(std::span<const step::HostTensor> tensors) const {
    const auto values = [&](std::span<const Sym> syms) {
      Sizes sizes;
      for (const Sym& sym : syms) sizes.push_back(value(sym));
      return sizes;
    };
    std::vector<Buffer> buffers;
    for (const auto& [address, spec] : tensors) {
      Sizes shape = values(spec.shape);
      Sizes strides = values(spec.strides);
      const Extent extent = extent_in_bytes(0, spec.dtype, shape, strides);
      buffers.push_back(Buffer::wrap(checked_pointer(address, extent.end), spec.dtype,
                                     std::move(shape), std::move(strides), nullptr));
    }
    return buffers;
  }

  const Program& program_;
  const LoadedCode& code_;
  const InputChecker& checker_;
  Workspace& workspace_;
  TensorBinding& tensors_;
  std::span<const Buffer> releasable_;  // the inputs, if they are Buffers
  const RunOptions& options_;
  ThreadTeam team_;
};

Program validated(Program program) {
  require_host_support(program.target);
  validate_program(program);
  return program;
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

/// Waits for the queued work that stands in the way.
TensorView ready_view(const Buffer& tensor, std::string_view role, const TensorSpec& spec,
                      Access access) {
  if (!tensor.defined()) fail(ErrorKind::Type, "{} '{}' is missing", role, spec.name);
  if (!tensor.in_host_memory()) {
    fail(ErrorKind::Value, "{} '{}' is on {}, but the model runs on the CPU", role, spec.name,
         tensor.device());
  }
  tensor.storage()->wait_for(access);
  return view_of(tensor);
}

}  // namespace

struct Executable::Loaded {
  explicit Loaded(Program source)
      : program(validated(std::move(source))),
        code(program.kernels),
        checker(program.inputs, program.symbol_count) {}

  /// `buffers` and `results` are the inputs and the outputs again, or both empty.
  void run(Workspace& workspace, std::span<const TensorView> inputs,
           std::span<const TensorView> outputs, std::span<const Buffer> buffers,
           std::span<Buffer> results, const RunOptions& options) const {
    checker.check(inputs, workspace.symbols);
    TensorBinding tensors(program, workspace, inputs, outputs, results, options.threads);
    try {
      tensors.bind_inputs();
      Interpreter(program, code, checker, workspace, tensors, buffers, options).run(program.steps);
      tensors.finish();
    } catch (...) {
      tensors.abandon();
      throw;
    }
  }

  Program program;
  LoadedCode code;
  InputChecker checker;
  WorkspacePool workspaces;
};

Executable::Executable(Program program) : loaded_(std::make_unique<Loaded>(std::move(program))) {}
Executable::Executable(Executable&&) noexcept = default;
Executable& Executable::operator=(Executable&&) noexcept = default;
Executable::~Executable() = default;

const Program& Executable::program() const { return loaded_->program; }

void Executable::run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
                     const RunOptions& options) const {
  check_call(program(), inputs.size(), outputs.size(), options);
  const WorkspacePool::Lease lease(loaded_->workspaces, program());
  Workspace& workspace = lease.workspace();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = program().inputs[i];
    workspace.input_views[i] =
        ready_view(inputs[i], "input", spec, spec.mutated ? Access::Write : Access::Read);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    workspace.output_views[i] =
        ready_view(outputs[i], "output", program().outputs[i], Access::Write);
  }
  loaded_->run(workspace, workspace.input_views, workspace.output_views, inputs, outputs, options);
}

void Executable::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                     const RunOptions& options) const {
  check_call(program(), inputs.size(), outputs.size(), options);
  const WorkspacePool::Lease lease(loaded_->workspaces, program());
  loaded_->run(lease.workspace(), inputs, outputs, {}, {}, options);
}

void Executable::solve_symbols(std::span<const TensorView> inputs,
                               std::span<int64_t> symbols) const {
  WOOTZ_ASSERT(std::ssize(symbols) >= program().symbol_count);
  check_input_count(program(), inputs.size());
  loaded_->checker.check(inputs, symbols);
}

}  // namespace wootz
