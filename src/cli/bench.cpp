#include <algorithm>
#include <fstream>
#include <optional>
#include <utility>

#include "api/text.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/measurement.h"
#include "cli/progress.h"
#include "cli/tensors.h"
#include "formats/chrome_trace.h"

namespace wootz::cli {
namespace {

constexpr int64_t kFewestCalls = 3;
/// A tiny model makes millions of calls. Only the times of the last ones are kept.
constexpr size_t kMostSamples = 100'000;

/// Not from `getrusage`, whose peak includes that of the process that started this one.
int64_t peak_memory_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes * 1024;
}

/// Every call starts from the same state and inputs: a cache would otherwise fill up and overflow.
double time_call(Model& model, std::span<const Buffer> inputs) {
  model.reset();
  const std::vector<Buffer> arguments = copy_mutated_inputs(model, inputs);
  std::vector<Buffer> outputs(model.outputs().size());
  const bool is_queued = !model.device().is_host();
  if (is_queued) model.device().synchronize();
  const Stopwatch stopwatch;
  model.run(arguments, outputs);
  if (is_queued) model.device().synchronize();
  return stopwatch.seconds();
}

Measurement measure(const Request& request) {
  Measurement result;
  const Stopwatch loading;
  Model model = open_model(request);
  result.load_seconds = loading.seconds();
  result.device = to_string(model.device());
  result.target = model.program().target;
  result.threads = model.threads();

  std::vector<Buffer> on_host = read_inputs(model.inputs(), request.inputs);
  make_up_inputs(model.inputs(), request.sizes, on_host);
  result.inputs = with_names(model.inputs(), on_host);
  std::vector<Buffer> inputs;
  for (const Buffer& input : on_host) inputs.push_back(input.to(model.device()));

  std::optional<Progress> progress(std::in_place, "timing " + request.model);
  result.first_call_seconds = time_call(model, inputs);
  result.peak_bytes = peak_memory_bytes();
  std::vector<double> times;
  const Stopwatch timing;
  for (; result.calls < kFewestCalls || timing.seconds() < request.seconds; ++result.calls) {
    if (times.size() < kMostSamples) times.emplace_back();
    times[result.calls % kMostSamples] = time_call(model, inputs);
  }
  result.fastest_seconds = std::ranges::min(times);
  result.median_seconds = median(std::move(times));
  if (!request.trace.empty()) {
    start_profiler({});
    for (size_t call = 0; call < kFewestCalls; ++call) time_call(model, inputs);
    save_chrome_trace(request.trace, stop_profiler());
  }
  if (request.profile) {
    model.reset();
    result.profile = profile(model, inputs);
  }
  if (request.options.precision != Precision()) {
    Request as_typed = request;
    as_typed.options.precision = {};
    progress.reset();
    Model reference = open_model(as_typed);
    result.errors = compare_outputs(model, reference, on_host);
  }
  return result;
}

std::string errors_as_text(const std::vector<OutputError>& errors) {
  if (errors.empty()) return "";
  std::vector<TableRow> rows{{"output", "relative error", "largest difference"}};
  for (const auto& [name, relative, largest] : errors) {
    rows.push_back({name, format("{:.2e}", relative), format("{:.2e}", largest)});
  }
  return "\n" + format_table(rows, "<>>");
}

std::string as_text(const Measurement& result) {
  const std::string summary = format_table(
      {{"inputs", join(result.inputs, "; ", [](const auto& input) { return describe(input); })},
       {"device", result.device},
       {"target", to_string(result.target)},
       {"threads", format("{}", result.threads)},
       {"load", format_seconds(result.load_seconds)},
       {"first call", format_seconds(result.first_call_seconds)},
       {"median", format("{} over {} calls", format_seconds(result.median_seconds), result.calls)},
       {"fastest", format_seconds(result.fastest_seconds)},
       {"peak memory", format_bytes(result.peak_bytes)}},
      "<<");
  return (result.profile ? to_string(*result.profile) + "\n" : "") + summary +
         errors_as_text(result.errors);
}

}  // namespace

void bench(const Request& request) {
  const Measurement result = measure(request);
  print(request.json ? as_json(result) : as_text(result));
}

}  // namespace wootz::cli
