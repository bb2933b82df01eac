#include "runtime/executable.h"

#include <xmmintrin.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <mutex>
#include <utility>

#include "runtime/host_info.h"
#include "runtime/input_checker.h"
#include "runtime/layout.h"
#include "runtime/loaded_code.h"
#include "runtime/math_table.h"
#include "runtime/profiler.h"
#include "runtime/strided_copy.h"
#include "runtime/tensor_binding.h"
#include "runtime/thread_pool.h"
#include "runtime/validate_program.h"
#include "runtime/workspace.h"

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;

/// Gives the caller the workers' floating-point mode for a while. Otherwise a host that flushes
/// denormals would get results that depend on which thread ran a task.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (differs()) _mm_setcsr(kDefault);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (differs()) _mm_setcsr(saved_);
  }

 private:
  static constexpr unsigned kDefault = 0x1f80;
  static constexpr unsigned kStatusFlags = 0x3f;

  bool differs() const { return (saved_ & ~kStatusFlags) != kDefault; }

  unsigned saved_ = _mm_getcsr();
};

/// Of the faults in a launch, the one from the earliest tasks.
class FirstFault {
 public:
  void note(int64_t first_task, const KernelContext& context) {
    const std::lock_guard lock(mutex_);
    if (first_task > first_task_) return;
    first_task_ = first_task;
    context_ = context;
  }

  void raise_if_any(const step::Launch& launch) const {
    if (context_.fault == 0) return;
    WOOTZ_ASSERT(context_.fault > 0 && context_.fault <= std::ssize(launch.faults));
    const Fault& fault = launch.faults[context_.fault - 1];
    std::string message = fault.message;
    const auto fill_in = [&](std::string_view name, int64_t value) {
      for (size_t at = message.find(name); at != std::string::npos; at = message.find(name)) {
        message.replace(at, name.size(), std::to_string(value));
      }
    };
    fill_in("{value}", context_.fault_value);
    fill_in("{limit}", context_.fault_limit);
    throw Error(fault.kind, message);
  }

 private:
  std::mutex mutex_;
  int64_t first_task_ = INT64_MAX;
  KernelContext context_;
};

/// Carries out the steps of one run.
class Interpreter {
 public:
  Interpreter(const Program& program, const LoadedCode& code, const InputChecker& checker,
              Workspace& workspace, TensorBinding& tensors, const RunOptions& options)
      : program_(program),
        code_(code),
        checker_(checker),
        workspace_(workspace),
        tensors_(tensors),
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
    for (const Step& step : steps) std::visit(*this, step.action);
  }

  void operator()(const step::Launch& launch) {
    const int64_t tasks = value(launch.tasks);
    if (tasks <= 0) return;
    if (options_.timings == nullptr && !is_profiling()) {
      run_kernel(launch, tasks);
      return;
    }
    const ProfileScope scope(Activity::Kernel, program_.kernels[launch.kernel].name, Device::cpu(),
                             value(launch.bytes_moved));
    const Clock::time_point start = Clock::now();
    run_kernel(launch, tasks);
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

  void operator()(const step::Release& release) { tensors_.release_input(release.input); }

 private:
  int64_t value(const Sym& sym) const { return sym.evaluate(workspace_.symbols); }

  std::byte* checked_pointer(const Address& address, int64_t bytes) const {
    const std::span<std::byte> region = workspace_.region(address.region);
    const int64_t offset = value(address.byte_offset);
    WOOTZ_ASSERT(offset >= 0 && bytes >= 0 && bytes <= std::ssize(region) - offset);
    return region.data() + offset;
  }

  void run_kernel(const step::Launch& launch, int64_t tasks) {
    // Entries that keep their value are not written, so the workers keep their cached copies.
    const auto update = [](auto& entries, size_t i, auto entry) {
      if (i == entries.size()) entries.emplace_back();
      if (entries[i] != entry) entries[i] = entry;
    };
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      const Address& address = launch.buffers[i];
      void* pointer = workspace_.region(address.region).data() + value(address.byte_offset);
      update(workspace_.buffers, i, pointer);
    }
    for (size_t i = 0; i < launch.scalars.size(); ++i) {
      update(workspace_.scalars, i, value(launch.scalars[i]));
    }
    std::byte* scratch = reserve_scratch(value(launch.scratch_bytes));
    team_.run(tasks, value(launch.grain),
              [kernel = code_.entry(launch.kernel), buffers = workspace_.buffers.data(),
               scalars = workspace_.scalars.data(), scratch, pitch = workspace_.scratch_per_thread,
               fault = &fault_](int64_t begin, int64_t end, int thread) {
                KernelContext context{.scratch = scratch + thread * pitch, .math = math_table()};
                kernel(buffers, scalars, begin, end, &context);
                if (context.fault != 0) fault->note(begin, context);
              });
    fault_.raise_if_any(launch);
  }

  /// A thread finds its scratch at the same place in each launch, and on pages of its own.
  std::byte* reserve_scratch(int64_t bytes) {
    int64_t& pitch = workspace_.scratch_per_thread;
    if (bytes <= pitch) return workspace_.scratch.reserve(pitch * options_.threads).data();
    WOOTZ_ASSERT(bytes < INT64_MAX / 2 / kMaxThreads);
    std::byte* scratch =
        workspace_.scratch.reserve(round_up_to_page(bytes) * options_.threads).data();
    pitch = round_up_to_page(bytes);
    return scratch;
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
  const RunOptions& options_;
  ThreadTeam team_;
  FirstFault fault_;
};

Program validated(Program program) {
  require_host_support(program.target);
  validate_program(program);
  return program;
}

}  // namespace

struct Executable::Loaded {
  explicit Loaded(Program source)
      : program(validated(std::move(source))),
        code(program.kernels),
        checker(program.inputs, program.symbol_count) {}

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
  if (options.threads < 1 || options.threads > kMaxThreads) {
    fail(ErrorKind::Value, "threads must be from 1 to {}, not {}", kMaxThreads, options.threads);
  }
  const auto put_back = [&](Workspace* used) {
    loaded_->workspaces.put_back(std::unique_ptr<Workspace>(used));
  };
  const std::unique_ptr<Workspace, decltype(put_back)> workspace(
      loaded_->workspaces.take(program()).release(), put_back);
  loaded_->checker.check(inputs, workspace->symbols);
  TensorBinding tensors(program(), *workspace, inputs, outputs, options.threads);
  try {
    const DefaultFloatMode float_mode;
    tensors.bind_inputs();
    Interpreter(program(), loaded_->code, loaded_->checker, *workspace, tensors, options)
        .run(program().steps);
    tensors.finish();
  } catch (...) {
    tensors.abandon();
    throw;
  }
}

}  // namespace wootz
