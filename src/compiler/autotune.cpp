#include "compiler/autotune.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <random>
#include <set>

#include "base/format.h"
#include "codegen/llvm/compile_kernel.h"
#include "codegen/source/print_kernel.h"
#include "compiler/gpu_launches.h"
#include "device/stream.h"
#include "execute/cpu/loaded_code.h"
#include "execute/cpu/math_table.h"
#include "execute/executable.h"
#include "os/host_info.h"
#include "parallel/thread_pool.h"
#include "schedule/cpu/templates.h"
#include "schedule/gpu/templates.h"

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Two candidates take turns, so that both meet the same noise, for this long and this often.
constexpr Seconds kContest{0.05};
constexpr size_t kFewestTurns = 5;
/// A GPU gets several calls in a turn, so that waiting for it is a small part of that.
constexpr Seconds kShortestGpuTurn{0.002};
constexpr double kMostCalls = 100;
/// A smaller gain may be noise.
constexpr double kClearlyFaster = 0.97;
/// Candidates add in different orders, and must agree to this share of the answer's norm.
constexpr double kTolerance = 1e-4;

/// Small floats, or else zeros, which are valid as indices.
Buffer made_up(Value like, std::minstd_rand& random) {
  const int64_t count = element_count(like->shape).hint();
  if (!is_floating(like->dtype)) return Buffer::zeros(like->dtype, {count});
  const Buffer floats(DType::Float32, {count});
  std::uniform_real_distribution<float> small(-0.25F, 0.25F);
  std::generate_n(reinterpret_cast<float*>(floats.data()), count, [&] { return small(random); });
  return floats.astype(like->dtype);
}

bool agree(const Buffer& actual, const Buffer& expected) {
  const auto* a = reinterpret_cast<const double*>(actual.data());
  const auto* b = reinterpret_cast<const double*>(expected.data());
  double distance = 0;
  double norm = 0;
  for (int64_t i = 0; i < expected.num_elements(); ++i) {
    if (std::isfinite(b[i])) norm += b[i] * b[i];
    if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i])))
      distance += (a[i] - b[i]) * (a[i] - b[i]);
  }
  return distance <= kTolerance * kTolerance * norm;
}

/// Runs a candidate's kernels, and says how long they took.
using Run = std::function<Seconds()>;

/// Runs candidates for one nest, all on the same operands.
class Trial {
 public:
  Trial(const BoundNest& bound, const Target& target, const Device& device, int threads)
      : bound_(bound), target_(target), device_(device), threads_(threads) {
    std::minstd_rand random(1);  // NOLINT(cert-msc*): the same data each time
    for (const BufferBinding& buffer : bound.buffers)
      buffers_.push_back(made_up(buffer.value, random).to(device));
  }

  Run load(const std::vector<KernelCode>& kernels) {
    return target_.is_gpu() ? load_on_gpu(kernels) : load_on_cpu(kernels.front());
  }

  /// In float64. What the kernels fail to write is zero.
  std::vector<Buffer> answers(const Run& run) {
    for (const WrittenBuffer& written : bound_.written) {
      const Buffer& buffer = buffers_[written.buffer];
      buffer.inplace_copy_from(Buffer::zeros(buffer.dtype(), buffer.shape()));
    }
    run();
    std::vector<Buffer> results;
    for (const WrittenBuffer& written : bound_.written)
      results.push_back(buffers_[written.buffer].to(Device::cpu()).astype(DType::Float64).copy());
    return results;
  }

 private:
  int64_t byte_offset(size_t buffer) const {
    return bound_.buffers[buffer].offset * size_in_bytes(buffers_[buffer].dtype());
  }

  Run load_on_cpu(const KernelCode& code) {
    const auto loaded = std::make_shared<LoadedCode>(
        std::vector<Kernel>{{"candidate", compile_kernel(code, target_.cpu())}});
    std::vector<void*> pointers(buffers_.size());
    for (size_t i = 0; i < buffers_.size(); ++i) pointers[i] = buffers_[i].data() + byte_offset(i);
    std::vector<int64_t> scalars;
    for (const Sym& symbol : code.symbols) scalars.push_back(symbol.hint());
    const int64_t pitch = round_up_to_page(code.scratch_bytes.hint());
    if (!scratch_.defined() || scratch_.num_elements() < pitch * threads_)
      scratch_ = Buffer::zeros(DType::UInt8, {pitch * threads_});
    return [=, this, tasks = code.tasks.hint(), grain = code.grain().hint()]() -> Seconds {
      const Clock::time_point start = Clock::now();
      ThreadTeam(threads_).run(tasks, grain, [&](int64_t begin, int64_t end, int thread) {
        KernelContext context{.scratch = scratch_.data() + thread * pitch, .math = math_table()};
        loaded->entry(0)(pointers.data(), scalars.data(), begin, end, &context);
      });
      return Clock::now() - start;
    };
  }

  /// A Program that launches the kernels on its inputs, which are the operands.
  Program program_of(const std::vector<KernelCode>& kernels) const {
    Program program{.target = target_};
    step::Launch launch{.faults = bound_.faults};
    for (const Buffer& buffer : buffers_) {
      const int number = static_cast<int>(program.inputs.size());
      program.inputs.push_back({"operand", buffer.dtype(), {buffer.num_elements()}, {1}});
      launch.buffers.push_back({{Region::Kind::Input, number}, byte_offset(number)});
    }
    for (const WrittenBuffer& written : bound_.written)
      program.inputs[written.buffer].mutated = true;
    for (const KernelCode& code : kernels)
      launch.scratch_bytes = max(launch.scratch_bytes, code.scratch_bytes.hint());
    for (KernelCode code : kernels) {
      code.has_aligned_buffers = has_aligned_buffers(bound_);
      step::Launch own = launch;
      own.kernel = static_cast<int>(program.kernels.size());
      own.buffers.resize(code.buffer_count());
      for (const Sym& symbol : code.symbols) own.scalars.emplace_back(symbol.hint());
      own.tasks = code.tasks.hint();
      program.steps.push_back({own});
      const std::string source = print_kernel(code, target_.gpu());
      const std::span<const std::byte> bytes = std::as_bytes(std::span(source));
      program.kernels.push_back(
          {format("candidate_{}", own.kernel), {bytes.begin(), bytes.end()}, code.group_size});
    }
    return program;
  }

  Run load_on_gpu(const std::vector<KernelCode>& kernels) {
    const auto executable = std::make_shared<Executable>(program_of(kernels), device_);
    const auto time = [=, this](int calls) -> Seconds {
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < calls; ++i) executable->run(buffers_, std::span<Buffer>(), {});
      Stream::current(device_).synchronize();
      return (Clock::now() - start) / calls;
    };
    time(1);  // in which the driver may compile
    const int calls = static_cast<int>(std::clamp(kShortestGpuTurn / time(1), 1.0, kMostCalls));
    return std::bind_front(time, calls);
  }

  const BoundNest& bound_;
  Target target_;
  Device device_;
  int threads_;
  std::vector<Buffer> buffers_;
  Buffer scratch_;
};

/// The median of the challenger's time over the holder's.
double time_ratio(const Run& challenger, const Run& holder) {
  std::vector<double> ratios;
  for (const auto end = Clock::now() + kContest;
       ratios.size() < kFewestTurns || Clock::now() < end;) {
    const Seconds theirs = holder();
    ratios.push_back(challenger() / theirs);
  }
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

}  // namespace

bool can_time(const Target& target, const Device& device) {
  if (!target.is_gpu()) return target.runs_on_host();
  const std::optional<GpuTarget> own = gpu_target_of(device);
  return own && !why_unfit(target.gpu(), *own);
}

Search search_tunings(const BoundNest& bound, const Target& target, const Device& device,
                      int threads) {
  Trial trial(bound, target, target.is_gpu() ? device : Device::cpu(), threads);
  std::set<std::string> tried;
  // Nothing if its code has been tried.
  const auto load = [&](const Tuning& tuning) -> Run {
    const std::vector<KernelCode> kernels =
        target.is_gpu() ? gpu_kernels(bound.nest, target.gpu(), tuning)
                        : std::vector{cpu_kernel(bound.nest, target.cpu(), tuning)};
    return tried.insert(join(kernels)).second ? trial.load(kernels) : nullptr;
  };
  Search search;
  Run best = load(search.best);
  const std::vector<Buffer> expected = trial.answers(best);
  for (const Knob knob : kKnobs) {
    for (uint8_t setting = 1; setting < kSettingsOfAKnob; ++setting) {
      Tuning tuning = search.best;
      tuning[knob] = setting;
      const Run challenger = load(tuning);
      if (!challenger) continue;
      ++search.candidates;
      if (!std::ranges::equal(trial.answers(challenger), expected, agree)) {
        ++search.wrong;
      } else if (time_ratio(challenger, best) < kClearlyFaster) {
        best = challenger;
        search.best = tuning;
      }
    }
  }
  return search;
}

Tuning autotune(const BoundNest& bound, const Target& target, const Device& device, int threads,
                const DiskCache& cache) {
  const std::string key =
      target.is_gpu()
          ? format("tuning on {} for {}\n{}", device.name(), describe(target.gpu()), bound.nest)
          : format("tuning on {} for {} with caches of {} and {}\n{}", cpu_model_name(), target,
                   target.cpu().l1_bytes, target.cpu().l2_bytes, bound.nest);
  Tuning tuning;
  const auto is_setting = [](std::byte x) { return static_cast<int>(x) < kSettingsOfAKnob; };
  if (const auto known = cache.find(key);
      known && known->size() == tuning.settings.size() && std::ranges::all_of(*known, is_setting)) {
    std::memcpy(tuning.settings.data(), known->data(), known->size());
    return tuning;
  }
  tuning = search_tunings(bound, target, device, threads).best;
  cache.store(key, std::as_bytes(std::span(tuning.settings)));
  return tuning;
}

}  // namespace wootz
