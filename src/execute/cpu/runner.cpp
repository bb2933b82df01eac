#include "execute/cpu/runner.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "device/profiler.h"
#include "device/storage.h"
#include "device/strided_copy.h"
#include "execute/cpu/tensor_binding.h"
#include "execute/step_interpreter.h"
#include "parallel/thread_pool.h"

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;

/// Carries out the steps of one run.
class Interpreter : public StepInterpreter<Interpreter> {
 public:
  Interpreter(const Program& program, const LoadedCode& code, const InputChecker& checker,
              Workspace& workspace, TensorBinding& tensors, std::span<const Buffer> releasable,
              const RunOptions& options)
      : StepInterpreter(checker, workspace),
        program_(program),
        code_(code),
        workspace_(workspace),
        tensors_(tensors),
        releasable_(releasable),
        options_(options),
        team_(options.threads) {}

  using StepInterpreter::operator();

  /// See undo.h.
  void run_all_or_nothing(size_t start_of_commit) {
    const std::span<const Step> steps = program_.steps;
    try {
      run(steps.first(start_of_commit));
      reserve_scratch(steps.subspan(start_of_commit));
    } catch (...) {
      interrupt_ = nullptr;
      for (std::vector<const Steps*>& undo = workspace_.undo; !undo.empty();) {
        const Steps& latest = *undo.back();
        undo.pop_back();
        run(latest);
      }
      throw;
    }
    interrupt_ = nullptr;
    run(steps.subspan(start_of_commit));
  }

  void note_undo(const Steps& steps) { workspace_.undo.push_back(&steps); }

  void run(std::span<const Step> steps) {
    for (auto next = steps.begin(); next != steps.end();) {
      const auto* launch = std::get_if<step::Launch>(&next->action);
      if (launch != nullptr && options_.streams_inputs && !releasable_.empty()) {
        run_in_pieces(*launch);
        ++next;
        continue;
      }
      if (launch == nullptr || options_.timings != nullptr || is_profiling()) {
        std::visit(*this, next++->action);
        continue;
      }
      workspace_.launches.clear();
      do {
        add_to_group(*launch);
        launch = ++next == steps.end() ? nullptr : std::get_if<step::Launch>(&next->action);
      } while (launch != nullptr && launch->joins_previous);
      workspace_.launches.run(team_, interrupt_);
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
    workspace_.launches.run(team_, interrupt_);
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    if (options_.timings == nullptr) return;
    options_.timings->push_back({&launch, elapsed.count(), value(launch.flops),
                                 value(launch.bytes_moved), value(launch.tasks),
                                 value(launch.grain)});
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

  void read(const Address& source, std::span<std::byte> bytes) const {
    std::memcpy(bytes.data(), checked_pointer(source, std::ssize(bytes)), bytes.size());
  }

  void operator()(const step::Allocate& allocate) {
    const Region region = allocate.region;
    if (region.kind == Region::Kind::Output) {
      tensors_.bind_output(region.index, value(allocate.bytes));
    } else {
      workspace_.region(region) = workspace_.reserve_segment(region.index, value(allocate.bytes));
    }
  }

  void operator()(const step::StartHostCall& call) {
    start_call(call.ticket, [&] {
      return start_host_call(call.function, host_tensors(call.arguments),
                             host_tensors(call.results));
    });
  }

  void operator()(const step::Release& release) {
    if (!releasable_.empty()) releasable_[release.input].release_pages();
    if (options_.give_up != nullptr && !program_.inputs[release.input].mutated)
      (*options_.give_up)(release.input);
  }

 private:
  std::byte* checked_pointer(const Address& address, int64_t bytes) const {
    const std::span<std::byte> region = workspace_.region(address.region);
    return region.data() + checked_offset(address, bytes, std::ssize(region));
  }

  void reserve_scratch(std::span<const Step> steps) {
    for (const Step& step : steps) {
      const auto* launch = std::get_if<step::Launch>(&step.action);
      if (launch == nullptr || launch->scratch_bytes == 0 || value(launch->tasks) <= 0) continue;
      workspace_.launches.reserve_scratch(team_.size(), value(launch->scratch_bytes));
    }
  }

  /// Each piece reads about an even share of the mapped inputs, whose pages then go.
  void run_in_pieces(const step::Launch& launch) {
    constexpr int64_t kPieceBytes = int64_t{16} << 20;
    std::vector<const Buffer*> mapped;
    int64_t bytes = 0;
    for (const Address& address : launch.buffers) {
      if (address.region.kind != Region::Kind::Input) continue;
      const Buffer& input = releasable_[address.region.index];
      if (!input.storage()->mirrors_file()) continue;
      mapped.push_back(&input);
      bytes += input.size_in_bytes();
    }
    const int64_t tasks = value(launch.tasks);
    const int64_t pieces = std::min(tasks, 1 + bytes / kPieceBytes);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t first = tasks * piece / pieces;
      workspace_.launches.clear();
      add_to_group(launch, first, tasks * (piece + 1) / pieces - first);
      workspace_.launches.run(team_, interrupt_);
      if (pieces == 1) return;
      for (const Buffer* input : mapped) input->release_pages();
    }
  }

  void add_to_group(const step::Launch& launch) { add_to_group(launch, 0, value(launch.tasks)); }
  void add_to_group(const step::Launch& launch, int64_t first_task, int64_t tasks) {
    constexpr int64_t kFewTasks = 4;
    if (tasks <= 0) return;
    LaunchGroup& group = workspace_.launches;
    group.add(launch, code_.entry(launch.kernel), tasks, value(launch.grain),
              value(launch.scratch_bytes), first_task,
              tasks > kFewTasks ? value(launch.flops) / tasks : 0);
    for (const Address& address : launch.buffers) {
      group.add_buffer(workspace_.region(address.region).data() + value(address.byte_offset));
    }
    for (const Sym& scalar : launch.scalars) group.add_scalar(value(scalar));
  }

  std::vector<Buffer> host_tensors(std::span<const step::HostTensor> tensors) const {
    std::vector<Buffer> buffers;
    for (const auto& [address, spec] : tensors) {
      Sizes shape = StackSizes(spec.shape, workspace_.symbols).to_sizes();
      Sizes strides = StackSizes(spec.strides, workspace_.symbols).to_sizes();
      const Extent extent = extent_in_bytes(0, spec.dtype, shape, strides);
      buffers.push_back(Buffer::wrap(checked_pointer(address, extent.end), spec.dtype,
                                     std::move(shape), std::move(strides), nullptr));
    }
    return buffers;
  }

  const Program& program_;
  const LoadedCode& code_;
  Workspace& workspace_;
  TensorBinding& tensors_;
  std::span<const Buffer> releasable_;  // the inputs, if they are Buffers
  const RunOptions& options_;
  ThreadTeam team_;
  InterruptScope* interrupt_ = InterruptScope::of_this_thread();  // null once it must finish
};

/// Waits for the queued work that stands in the way.
TensorView ready_view(const Buffer& tensor, std::string_view role, const TensorSpec& spec,
                      Access access) {
  if (!tensor.in_host_memory()) {
    fail(ErrorKind::Value, "{} '{}' is on {}, but the model runs on the CPU", role, spec.name,
         tensor.device());
  }
  tensor.storage()->wait_for(access);
  return view_of(tensor);
}

}  // namespace

CpuRunner::CpuRunner(const Program& program, const InputChecker& checker)
    : program_(program),
      checker_(checker),
      code_(program.kernels),
      start_of_commit_(start_of_commit(program)) {}

CpuRunner::~CpuRunner() { WorkspacePool::of_process().empty_workspaces(); }

void CpuRunner::run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
                    const RunOptions& options) {
  const WorkspacePool::Lease lease(program_);
  Workspace& workspace = lease.workspace();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = program_.inputs[i];
    workspace.input_views[i] =
        ready_view(inputs[i], "input", spec, spec.mutated ? Access::Write : Access::Read);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    workspace.output_views[i] =
        ready_view(outputs[i], "output", program_.outputs[i], Access::Write);
  }
  run(workspace, workspace.input_views, workspace.output_views, inputs, outputs, options);
}

void CpuRunner::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                    const RunOptions& options) {
  const WorkspacePool::Lease lease(program_);
  run(lease.workspace(), inputs, outputs, {}, {}, options);
}

void CpuRunner::run(Workspace& workspace, std::span<const TensorView> inputs,
                    std::span<const TensorView> outputs, std::span<const Buffer> buffers,
                    std::span<Buffer> results, const RunOptions& options) const {
  checker_.check(inputs, workspace.symbols);
  TensorBinding tensors(program_, workspace, inputs, outputs, results, options.threads);
  try {
    tensors.bind_inputs();
    Interpreter(program_, code_, checker_, workspace, tensors, buffers, options)
        .run_all_or_nothing(start_of_commit_);
    tensors.finish();
  } catch (...) {
    tensors.abandon();
    throw;
  }
}

}  // namespace wootz
