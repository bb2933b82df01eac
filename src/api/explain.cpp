#include "api/explain.h"

#include <algorithm>
#include <utility>

#include "api/text.h"
#include "base/overloaded.h"
#include "program/undo.h"

namespace wootz {
namespace {

std::string describe_range(const std::string& symbol, Range range) {
  if (range.max == INT64_MAX) {
    return range.min == INT64_MIN ? "any " + symbol : format("{} >= {}", symbol, range.min);
  }
  if (range.min == INT64_MIN) return format("{} <= {}", symbol, range.max);
  return format("{} <= {} <= {}", range.min, symbol, range.max);
}

std::string describe_tensors(std::string_view heading, std::span<const TensorSpec> tensors) {
  if (tensors.empty()) return "";
  std::vector<TableRow> rows;
  for (const TensorSpec& tensor : tensors) {
    std::vector<std::string> notes;
    for (const auto& [symbol, range] : symbol_ranges({&tensor, 1})) {
      notes.push_back(describe_range(symbol, range));
    }
    if (tensor.mutated) notes.emplace_back("written in place");
    rows.push_back({tensor.name, to_string(tensor.dtype), to_string(tensor.shape), join(notes)});
  }
  return format("{}:\n{}", heading, format_table(rows, "<<<<", "  "));
}

/// One line for each module, with its operators.
std::string describe_origins(const std::vector<Origin>& origins, const std::string& indent) {
  std::vector<TableRow> rows;
  for (const Origin& origin : origins) {
    const std::string module = origin.module_path.empty() ? "(top level)" : origin.module_path;
    const auto row = std::ranges::find(rows, module, [](const TableRow& r) { return r[0]; });
    if (row == rows.end()) {
      rows.push_back({module, origin.op});
    } else {
      row->back() += ", " + origin.op;
    }
  }
  return format_table(rows, "<<", indent);
}

struct Repeat {
  size_t period = 1;
  size_t count = 1;
};

/// Of the kernels at the start, in modules that differ only in their numbers.
Repeat longest_repeat(std::span<const LaunchSummary> launches) {
  constexpr size_t kLongestPeriod = 256;
  const auto modules = [](const Origin& origin) { return without_numbers(origin.module_path); };
  const auto are_alike = [&](const LaunchSummary& a, const LaunchSummary& b) {
    return a.kernel == b.kernel && std::ranges::equal(a.origins, b.origins, {}, modules, modules);
  };
  Repeat best;
  for (size_t period = 1; period <= std::min(launches.size() / 2, kLongestPeriod); ++period) {
    const auto later = launches.subspan(period);
    const size_t matched = std::ranges::mismatch(later, launches, are_alike).in1 - later.begin();
    const size_t count = 1 + matched / period;
    if (period * (count - 1) > best.period * (best.count - 1)) best = {period, count};
  }
  return best;
}

std::string describe_arena(const Sym& bytes) {
  if (bytes.is_constant()) return format_bytes(bytes.offset());
  return format("{} at the example's sizes", format_bytes(bytes.hint()));
}

void summarize(const Program& program, const Steps& steps, std::vector<LaunchSummary>& launches,
               std::vector<Sym>& segment_bytes) {
  const auto enter = [&](const Steps& first, const Steps& second) {
    summarize(program, first, launches, segment_bytes);
    summarize(program, second, launches, segment_bytes);
  };
  for (const Step& step : steps) {
    std::visit(Overloaded{
                   [&](const step::Launch& launch) {
                     launches.push_back(
                         {program.kernels[launch.kernel].name, launch.origins, launch.shapes});
                   },
                   [&](const step::Allocate& allocate) {
                     if (allocate.region.kind != Region::Kind::Arena) return;
                     Sym& bytes = segment_bytes[allocate.region.index];
                     bytes = max(bytes, allocate.bytes);
                   },
                   [&](const step::If& branch) {
                     if (!is_undo_point(branch)) enter(branch.then_steps, branch.else_steps);
                   },
                   [&](const step::While& loop) { enter(loop.test, loop.body); },
                   [](const auto&) {},
               },
               step.action);
  }
}

}  // namespace

std::map<std::string, Range> symbol_ranges(std::span<const TensorSpec> tensors) {
  std::map<std::string, Range> ranges;
  for (const TensorSpec& tensor : tensors) {
    for (const Sym& size : tensor.shape) {
      size.for_each_leaf(
          [&](const AtomPtr& symbol) { ranges[to_string(Sym::of(symbol))] = symbol->range; });
    }
  }
  return ranges;
}

Interface interface_of(std::span<const TensorSpec> inputs, std::vector<TensorSpec> outputs,
                       const Signature& signature) {
  Interface interface{.inputs = {inputs.begin(), inputs.end() - std::ssize(signature.state)},
                      .outputs = std::move(outputs)};
  for (const StateSpec& state : signature.state) {
    interface.state.push_back({state.name, inputs[state.slot].dtype, inputs[state.slot].shape});
  }
  return interface;
}

Interface interface_of(const Model& model) {
  return interface_of(model.program().inputs, model.program().outputs, model.signature());
}

std::string to_string(const Interface& interface) {
  return describe_tensors("inputs", interface.inputs) +
         describe_tensors("outputs", interface.outputs) +
         describe_tensors("state", interface.state);
}

Explanation explain(const Model& model) { return explain(model.program(), model.signature()); }

Explanation explain(const Program& program, const Signature& signature) {
  Explanation explanation{.interface = interface_of(program.inputs, program.outputs, signature),
                          .target = program.target,
                          .kernel_count = std::ssize(program.kernels)};
  std::vector<Sym> segment_bytes(program.segment_count);
  summarize(program, program.steps, explanation.launches, segment_bytes);
  for (const Sym& bytes : segment_bytes) explanation.arena_bytes = explanation.arena_bytes + bytes;
  for (const Kernel& kernel : program.kernels) explanation.code_bytes += std::ssize(kernel.code);
  for (const Buffer& weight : program.weights) explanation.weight_bytes += weight.size_in_bytes();
  return explanation;
}

std::string to_string(const Explanation& explanation) {
  std::string text = to_string(explanation.interface) + "launches:\n";
  const std::span<const LaunchSummary> launches = explanation.launches;
  for (size_t first = 0; first < launches.size();) {
    const auto [period, count] = longest_repeat(launches.subspan(first));
    if (count > 1)
      text +=
          format("  {} times, for launches {} to {}:\n", count, first, first + period * count - 1);
    for (size_t i = first; i < first + period; ++i) {
      std::vector<Origin> origins = launches[i].origins;
      for (Origin& origin : origins) {
        if (count > 1) origin.module_path = without_numbers(origin.module_path);
      }
      const std::string indent = count > 1 ? "    " : "";
      text += format("{}{:4}  {}  {}\n{}", indent, i, launches[i].kernel, launches[i].shapes,
                     describe_origins(origins, indent + "      "));
    }
    first += period * count;
  }
  return text +
         format_table({{"target:", to_string(explanation.target)},
                       {"kernels:", format("{} distinct, {} of code", explanation.kernel_count,
                                           format_bytes(explanation.code_bytes))},
                       {"weights:", format_bytes(explanation.weight_bytes)},
                       {"arena:", describe_arena(explanation.arena_bytes)}},
                      "<<");
}

}  // namespace wootz
