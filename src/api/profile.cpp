#include "api/profile.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <unordered_map>

#include "api/text.h"
#include "device/layout.h"

namespace wootz {
namespace {

constexpr int kFewestCalls = 5;
constexpr int kMostCalls = 200;
constexpr std::chrono::milliseconds kEnoughTime(500);
constexpr size_t kOperatorsShown = 6;

/// A model may insist on an input's strides.
Buffer copy_with_strides(const Buffer& tensor) {
  const Extent extent = extent_in_bits(tensor.dtype(), tensor.shape(), tensor.strides());
  if (extent.begin < 0 || repeats_elements(tensor.shape(), tensor.strides())) return tensor.copy();
  const Buffer memory(tensor.dtype(), {extent.end / size_in_bits(tensor.dtype())}, tensor.device());
  Buffer copy = memory.as_strided(tensor.shape(), tensor.strides());
  copy.inplace_copy_from(tensor);
  return copy;
}

/// One entry for each launch, with the iterations of a loop added up.
std::vector<LaunchTiming> time_one_call(const Model& model, std::span<const Buffer> inputs) {
  std::vector<Buffer> outputs(model.outputs().size());
  std::vector<LaunchTiming> timings;
  model.snapshot().run(copy_mutated_inputs(model, inputs), outputs, &timings);

  std::vector<LaunchTiming> totals;
  std::unordered_map<const step::Launch*, size_t> positions;
  for (const LaunchTiming& timing : timings) {
    const auto [position, is_new] = positions.try_emplace(timing.launch, totals.size());
    if (is_new)
      totals.push_back({.launch = timing.launch, .tasks = timing.tasks, .grain = timing.grain});
    LaunchTiming& total = totals[position->second];
    total.seconds += timing.seconds;
    total.flops += timing.flops;
    total.bytes_moved += timing.bytes_moved;
  }
  return totals;
}

/// "aten.linear.default" becomes "linear".
std::string short_name(const std::string& op) {
  const size_t begin = op.find('.') + 1;
  return op.substr(begin, op.find('.', begin) - begin);
}

std::string list_operators(const std::vector<Origin>& origins) {
  std::vector<std::string> names;
  for (const Origin& origin : origins) {
    std::string name = short_name(origin.op);
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  if (names.size() > kOperatorsShown) {
    names.resize(kOperatorsShown);
    names.emplace_back("...");
  }
  return join(names);
}

std::string first_module(const std::vector<Origin>& origins) {
  for (const Origin& origin : origins) {
    if (!origin.module_path.empty()) return origin.module_path;
  }
  return "";
}

struct KernelGroup {
  KernelProfile sum;
  std::vector<std::string> modules;
  int launches = 0;
};

std::vector<KernelGroup> group_by_kernel(const Profile& profile) {
  std::vector<KernelGroup> groups;
  std::unordered_map<std::string, size_t> places;
  for (const KernelProfile& kernel : profile.kernels) {
    const auto [place, is_new] = places.try_emplace(kernel.name, groups.size());
    if (is_new) groups.push_back({{kernel.name, kernel.origins, kernel.shapes}});
    KernelGroup& group = groups[place->second];
    group.sum.seconds += kernel.seconds;
    group.sum.flops += kernel.flops;
    group.sum.bytes_moved += kernel.bytes_moved;
    group.modules.push_back(first_module(kernel.origins));
    ++group.launches;
  }
  return groups;
}

/// "layers.*.mlp" for those of all layers, and how many others there are.
std::string describe_modules(const std::vector<std::string>& paths) {
  std::set<std::string> kinds;
  for (const std::string& path : paths) kinds.insert(without_numbers(path));
  if (std::ranges::count(paths, paths[0]) == std::ssize(paths)) return paths[0];
  return without_numbers(paths[0]) +
         (kinds.size() > 1 ? format(" and {} more", kinds.size() - 1) : "");
}

}  // namespace

double Profile::seconds() const {
  double total = 0;
  for (const KernelProfile& kernel : kernels) total += kernel.seconds;
  return total;
}

Profile profile(const Model& model, std::span<const Buffer> inputs) {
  // The first call also warms the caches, so its times are left out.
  const std::vector<LaunchTiming> launches = time_one_call(model, inputs);
  std::unordered_map<const step::Launch*, std::vector<double>> samples;
  const auto deadline = std::chrono::steady_clock::now() + kEnoughTime;
  for (int call = 0; call < kMostCalls; ++call) {
    if (call >= kFewestCalls && std::chrono::steady_clock::now() > deadline) break;
    for (const LaunchTiming& timing : time_one_call(model, inputs)) {
      samples[timing.launch].push_back(timing.seconds);
    }
  }

  Profile result;
  for (const LaunchTiming& first : launches) {
    const std::vector<double>& seconds = samples[first.launch];
    result.kernels.push_back({.name = model.program().kernels[first.launch->kernel].name,
                              .origins = first.launch->origins,
                              .shapes = first.launch->shapes,
                              .seconds = seconds.empty() ? first.seconds : median(seconds),
                              .flops = first.flops,
                              .bytes_moved = first.bytes_moved,
                              .tasks = first.tasks,
                              .grain = first.grain});
  }
  return result;
}

std::string to_string(const Profile& profile) {
  const double total = profile.seconds();
  std::vector<KernelGroup> groups = group_by_kernel(profile);
  std::ranges::stable_sort(groups, std::greater(),
                           [](const KernelGroup& x) { return x.sum.seconds; });
  std::vector<TableRow> rows = {
      {"kernel", "launches", "time", "share", "GFLOP/s", "GB/s", "shapes", "module", "operators"}};
  for (const auto& [kernel, modules, launches] : groups) {
    rows.push_back({kernel.name, std::to_string(launches), format_seconds(kernel.seconds),
                    format("{:.1f}%", total > 0 ? 100 * kernel.seconds / total : 0),
                    format("{:.1f}", kernel.gigaflops_per_second()),
                    format("{:.1f}", kernel.gigabytes_per_second()), kernel.shapes,
                    describe_modules(modules), list_operators(kernel.origins)});
  }
  rows.push_back({"total", std::to_string(profile.kernels.size()), format_seconds(total)});
  return format_table(rows, "<>>>>><<<");
}

std::vector<Buffer> copy_mutated_inputs(const Model& model, std::span<const Buffer> inputs) {
  std::vector<Buffer> arguments(inputs.begin(), inputs.end());
  for (size_t i = 0; i < std::min(arguments.size(), model.inputs().size()); ++i) {
    if (model.inputs()[i].mutated) arguments[i] = copy_with_strides(arguments[i]);
  }
  return arguments;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace wootz
