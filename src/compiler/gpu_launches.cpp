#include "compiler/gpu_launches.h"

#include <algorithm>
#include <utility>

#include "kernel/join_kernels.h"
#include "target/gpu_abi.h"

namespace wootz {
namespace {

/// These bound the time to compile a joined kernel.
constexpr size_t kMostJoined = 32;
constexpr size_t kMostJoinedInstructions = 4000;

/// Visits `steps`, and then each list within it.
void for_each_list(Steps& steps, const std::function<void(Steps&)>& visit) {
  visit(steps);
  for (Step& step : steps) {
    if (auto* branch = std::get_if<step::If>(&step.action)) {
      for_each_list(branch->then_steps, visit);
      for_each_list(branch->else_steps, visit);
    } else if (auto* loop = std::get_if<step::While>(&step.action)) {
      for_each_list(loop->test, visit);
      for_each_list(loop->body, visit);
    }
  }
}

/// How many of the first of `launches` one kernel can do.
size_t count_joinable(std::span<const step::Launch> launches, const KernelTable& kernels,
                      const GpuTarget& target) {
  int64_t buffers = 0;
  std::vector<Sym> symbols;
  size_t instructions = 0;
  size_t count = 0;
  for (; count < std::min(launches.size(), kMostJoined); ++count) {
    const KernelCode& code = kernels.code(launches[count].kernel);
    buffers += code.buffer_count();
    instructions += code.instructions.size();
    const auto note = [&](const Sym& symbol) {
      if (std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
    };
    std::ranges::for_each(code.symbols, note);
    code.tasks.for_each_leaf([&](const AtomPtr& leaf) { note(Sym::of(leaf)); });
    if (!can_be_joined(code) || instructions > kMostJoinedInstructions ||
        gpu_parameter_bytes(buffers, std::ssize(symbols)) > target.max_parameter_bytes) {
      break;
    }
  }
  return count;
}

void add_independent(Steps& steps, std::vector<step::Launch> launches, KernelTable& kernels,
                     const GpuTarget& target) {
  // With equal kernels side by side, a long list repeats a few joined ones.
  std::ranges::stable_sort(launches, {}, [&](const step::Launch& launch) {
    return std::pair(can_be_joined(kernels.code(launch.kernel)), launch.kernel);
  });
  for (std::span<const step::Launch> rest = launches; !rest.empty();) {
    const size_t count = std::max<size_t>(count_joinable(rest, kernels, target), 1);
    steps.push_back({count == 1 ? rest.front() : kernels.join(rest.first(count))});
    rest = rest.subspan(count);
  }
}

}  // namespace

bool has_aligned_buffers(const BoundNest& bound) {
  return std::ranges::all_of(bound.buffers, [](const BufferBinding& each) {
    return each.offset * size_in_bytes(each.value->dtype) % kGpuAlignment == 0;
  });
}

void finish_gpu_launches(Steps& steps, KernelTable& kernels, const GpuTarget& target) {
  for_each_list(steps, [&](Steps& list) {
    std::vector<step::Launch> independent;
    for (Step& step : std::exchange(list, {})) {
      auto* launch = std::get_if<step::Launch>(&step.action);
      if (launch == nullptr || !std::exchange(launch->joins_previous, false)) {
        add_independent(list, std::exchange(independent, {}), kernels, target);
      }
      if (launch == nullptr) {
        list.push_back(std::move(step));
        continue;
      }
      launch->buffers.resize(kernels.code(launch->kernel).buffer_count());
      independent.push_back(std::move(*launch));
    }
    add_independent(list, std::move(independent), kernels, target);
  });
}

void drop_unused_kernels(Program& program) {
  std::vector<Kernel> all = std::exchange(program.kernels, {});
  std::vector<int> numbers(all.size(), -1);
  for_each_list(program.steps, [&](Steps& list) {
    for (Step& step : list) {
      auto* launch = std::get_if<step::Launch>(&step.action);
      if (launch == nullptr) continue;
      int& number = numbers[launch->kernel];
      if (number < 0) {
        number = static_cast<int>(program.kernels.size());
        program.kernels.push_back(std::move(all[launch->kernel]));
      }
      launch->kernel = number;
    }
  });
}

}  // namespace wootz
