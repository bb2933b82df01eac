#include "compiler/kernel_table.h"

#include <algorithm>
#include <atomic>
#include <numeric>

#include "codegen/llvm/compile_kernel.h"
#include "compiler/disk_cache.h"
#include "runtime/parallel.h"
#include "templates/templates.h"

namespace wootz {
namespace {

/// Handing work to another thread pays only if it takes a few microseconds.
constexpr int64_t kCyclesWorthAThread = 8000;

std::string kind_of(const Nest& nest) {
  if (nest.anchor) return name_of(nest.anchor->primitive);
  if (nest.rows) return "reduce";
  return nest.store.lookups.empty() ? "pointwise" : "scatter";
}

}  // namespace

step::Launch KernelTable::launch_for(const Nest& nest) {
  const auto [found, is_new] =
      numbers_.try_emplace(to_string(nest), static_cast<int>(entries_.size()));
  if (is_new) {
    KernelCode code = cpu_kernel(nest, target_);
    const step::Launch launch{.kernel = found->second,
                              .scalars = code.symbols,
                              .tasks = code.tasks,
                              .grain = ceil_div(kCyclesWorthAThread, max(code.task_cycles, 1)),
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
