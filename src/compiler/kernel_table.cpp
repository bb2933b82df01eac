#include "compiler/kernel_table.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "codegen/llvm/compile_kernel.h"
#include "compiler/autotune.h"
#include "compiler/disk_cache.h"
#include "compiler/pipeline.h"
#include "runtime/interrupt.h"
#include "runtime/parallel.h"
#include "templates/templates.h"

namespace wootz {
namespace {

std::string kind_of(const Nest& nest) {
  if (nest.anchor) return name_of(nest.anchor->primitive);
  if (nest.rows) return "reduce";
  return nest.store.lookups.empty() ? "pointwise" : "scatter";
}

}  // namespace

KernelTable::KernelTable(const Target& target, std::string prefix, const CompileOptions& options)
    : target_(target),
      prefix_(std::move(prefix)),
      options_(options),
      narrow_indices_(Pipeline(options.disabled).enabled("narrow_indices")) {}

void KernelTable::tune(const std::vector<const BoundNest*>& nests) {
  if (!options_.autotune || !target_.runs_on_host()) return;
  std::vector<std::pair<const BoundNest*, Tuning*>> pending;
  for (const BoundNest* bound : nests) {
    if (!is_tunable(bound->nest)) continue;
    const auto [found, is_new] = tunings_.try_emplace(to_string(bound->nest));
    if (is_new) pending.emplace_back(bound, &found->second);
  }
  const DiskCache cache(options_.cache_directory);
  int done = 0;
  for (const auto& [bound, tuning] : pending) {
    report_progress("tuning kernels", done++, static_cast<int>(pending.size()));
    *tuning = autotune(*bound, target_, options_.threads, cache);
  }
}

step::Launch KernelTable::launch_for(const Nest& nest) {
  check_interrupt();
  const auto [found, is_new] =
      numbers_.try_emplace(to_string(nest), static_cast<int>(entries_.size()));
  if (is_new) {
    KernelCode code = cpu_kernel(nest, target_, tunings_[found->first]);
    code.narrow_indices = narrow_indices_;
    const step::Launch launch{.kernel = found->second,
                              .scalars = code.symbols,
                              .tasks = code.tasks,
                              .grain = code.grain(),
                              .scratch_bytes = code.scratch_bytes,
                              .flops = count_flops(nest)};
    entries_.push_back({format("{}{}_{}", prefix_, kind_of(nest), found->second), found->first,
                        std::move(code), launch});
  }
  return entries_[found->second].launch;
}

std::vector<Kernel> KernelTable::compile(const Dump& dump) const {
  // The longest go first, so that the threads finish together.
  std::vector<size_t> order(entries_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](size_t i) { return entries_[i].code.instructions.size(); });

  const DiskCache cache(options_.cache_directory);
  std::vector<Kernel> kernels(entries_.size());
  std::atomic<bool> stored = false;
  parallel_for(static_cast<int64_t>(order.size()), options_.threads, [&](int64_t i) {
    check_interrupt();
    const size_t number = order[i];
    const Entry& entry = entries_[number];
    const std::string text = to_string(entry.code);
    const std::string key = format("{}\n{}", target_, text);
    std::optional<std::vector<std::byte>> object = cache.find(key);
    if (!object) {
      object = compile_kernel(entry.code, target_);
      cache.store(key, *object);
      stored = true;
    }
    kernels[number] = {entry.name, *std::move(object)};
    dump.write(entry.name + ".txt", [&] { return entry.nest + '\n' + text; });
    dump.write(entry.name + ".s", [&] { return kernel_assembly(entry.code, target_); });
  });
  if (stored) cache.trim();
  return kernels;
}

}  // namespace wootz
