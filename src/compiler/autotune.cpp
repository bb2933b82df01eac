#include "compiler/autotune.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <random>
#include <set>

#include "base/format.h"
#include "codegen/llvm/compile_kernel.h"
#include "runtime/host_info.h"
#include "runtime/loaded_code.h"
#include "runtime/math_table.h"
#include "runtime/thread_pool.h"
#include "templates/templates.h"

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Two candidates take turns, so that both meet the same noise, for this long and this often.
constexpr Seconds kContest{0.05};
constexpr size_t kFewestTurns = 5;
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

struct Candidate {
  Candidate(const Tuning& settings, KernelCode kernel, const Target& target)
      : tuning(settings),
        code(std::move(kernel)),
        loaded(std::vector<Kernel>{{"candidate", compile_kernel(code, target)}}) {}

  Tuning tuning;
  KernelCode code;
  LoadedCode loaded;
};

/// Runs candidates for one nest, all on the same operands.
class Trial {
 public:
  Trial(const BoundNest& bound, int threads) : bound_(bound), threads_(threads) {
    std::minstd_rand random(1);  // NOLINT(cert-msc*): the same data each time
    for (const auto& [value, offset] : bound.buffers) {
      const Buffer& buffer = buffers_.emplace_back(made_up(value, random));
      pointers_.push_back(buffer.data() + offset * size_in_bytes(value->dtype));
    }
  }

  /// In float64. What the kernel fails to write is zero.
  std::vector<Buffer> answers(const Candidate& candidate) {
    for (const WrittenBuffer& written : bound_.written) {
      const Buffer& buffer = buffers_[written.buffer];
      std::memset(buffer.data(), 0, buffer.num_elements() * size_in_bytes(buffer.dtype()));
    }
    time(candidate);
    std::vector<Buffer> results;
    for (const WrittenBuffer& written : bound_.written)
      results.push_back(buffers_[written.buffer].astype(DType::Float64).copy());
    return results;
  }

  /// The median of the challenger's time over the holder's.
  double time_ratio(const Candidate& challenger, const Candidate& holder) {
    std::vector<double> ratios;
    for (const auto end = Clock::now() + kContest;
         ratios.size() < kFewestTurns || Clock::now() < end;) {
      const Seconds theirs = time(holder);
      ratios.push_back(time(challenger) / theirs);
    }
    std::ranges::sort(ratios);
    return ratios[ratios.size() / 2];
  }

 private:
  Seconds time(const Candidate& candidate) {
    const KernelCode& code = candidate.code;
    std::vector<int64_t> scalars;
    for (const Sym& symbol : code.symbols) scalars.push_back(symbol.hint());
    const int64_t pitch = round_up_to_page(code.scratch_bytes.hint());
    if (!scratch_.defined() || scratch_.num_elements() < pitch * threads_)
      scratch_ = Buffer::zeros(DType::UInt8, {pitch * threads_});
    const int64_t tasks = code.tasks.hint();
    const int64_t grain = code.grain().hint();
    const Clock::time_point start = Clock::now();
    ThreadTeam(threads_).run(tasks, grain, [&](int64_t begin, int64_t end, int thread) {
      KernelContext context{.scratch = scratch_.data() + thread * pitch, .math = math_table()};
      candidate.loaded.entry(0)(pointers_.data(), scalars.data(), begin, end, &context);
    });
    return Clock::now() - start;
  }

  const BoundNest& bound_;
  int threads_;
  std::vector<Buffer> buffers_;
  std::vector<void*> pointers_;
  Buffer scratch_;
};

}  // namespace

Search search_tunings(const BoundNest& bound, const Target& target, int threads) {
  Search search;
  Trial trial(bound, threads);
  Candidate best({}, cpu_kernel(bound.nest, target), target);
  const std::vector<Buffer> expected = trial.answers(best);
  std::set<std::string> tried{to_string(best.code)};
  for (const Knob knob : kKnobs) {
    for (uint8_t setting = 1; setting < kSettingsOfAKnob; ++setting) {
      Tuning tuning = best.tuning;
      tuning[knob] = setting;
      KernelCode code = cpu_kernel(bound.nest, target, tuning);
      if (!tried.insert(to_string(code)).second) continue;
      Candidate challenger(tuning, std::move(code), target);
      ++search.candidates;
      if (!std::ranges::equal(trial.answers(challenger), expected, agree)) {
        ++search.wrong;
      } else if (trial.time_ratio(challenger, best) < kClearlyFaster) {
        best = std::move(challenger);
      }
    }
  }
  search.best = best.tuning;
  return search;
}

Tuning autotune(const BoundNest& bound, const Target& target, int threads, const DiskCache& cache) {
  const std::string key =
      format("tuning on {} for {} with caches of {} and {}\n{}", cpu_model_name(), target,
             target.l1_bytes, target.l2_bytes, bound.nest);
  Tuning tuning;
  const auto is_setting = [](std::byte x) { return static_cast<int>(x) < kSettingsOfAKnob; };
  if (const auto known = cache.find(key);
      known && known->size() == tuning.settings.size() && std::ranges::all_of(*known, is_setting)) {
    std::memcpy(tuning.settings.data(), known->data(), known->size());
    return tuning;
  }
  tuning = search_tunings(bound, target, threads).best;
  cache.store(key, std::as_bytes(std::span(tuning.settings)));
  return tuning;
}

}  // namespace wootz
