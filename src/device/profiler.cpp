#include "device/profiler.h"

#include <algorithm>
#include <cctype>
#include <chrono>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "device/stream.h"
#include "device/timeline.h"
#include "os/fork.h"
#include "os/threads.h"

namespace wootz {
namespace {

/// About 130 MB, so that a profiler left running does not exhaust memory.
constexpr size_t kMostRecords = 1'000'000;

struct Session {
  ForkSafeMutex mutex;
  std::optional<Trace> trace;
  int64_t start_ns = 0;
};

Session& session() {
  static auto* const instance = new Session;
  return *instance;
}

void wait_for_queued_work() {
  for (const Device& device : Device::in_use()) {
    Timeline::wait_for_device(device, Timeline::Errors::Keep);
  }
}

}  // namespace

TraceOptions TraceOptions::parse(std::string_view mode, bool wait_until_completed) {
  TraceOptions options{.intervals = false, .wait_until_completed = wait_until_completed};
  std::string word;
  for (const unsigned char letter : std::string(mode) + ",") {
    if (letter != ',') {
      if (std::isspace(letter) == 0) word += static_cast<char>(std::tolower(letter));
      continue;
    }
    if (word != "interval" && word != "event") {
      fail(ErrorKind::Value,
           "unknown profiler mode '{}'; the modes are 'interval', 'event' and 'interval,event'",
           mode);
    }
    (std::exchange(word, "") == "event" ? options.events : options.intervals) = true;
  }
  return options;
}

void start_profiler(const TraceOptions& options) {
  wait_for_queued_work();
  const std::lock_guard lock(session().mutex);
  if (session().trace) fail(ErrorKind::Runtime, "the profiler is already running");
  session().trace = Trace{options};
  session().start_ns = ProfileScope::now_ns();
  detail::profiler_waits = options.wait_until_completed;
  detail::profiling = true;
}

Trace stop_profiler() {
  wait_for_queued_work();
  std::unique_lock lock(session().mutex);
  std::optional<Trace> trace = std::exchange(session().trace, std::nullopt);
  if (!trace) fail(ErrorKind::Runtime, "the profiler is not running");
  detail::profiler_waits = false;
  detail::profiling = false;
  lock.unlock();
  std::ranges::sort(trace->records, {}, &TraceRecord::start_ns);
  return *std::move(trace);
}

int64_t ProfileScope::now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void ProfileScope::record() const noexcept {
  const int64_t duration = now_ns() - start_ns_;
  try {
    const Timeline* served = Timeline::of_this_thread();
    const bool on_stream = served != nullptr && served->device() == device_;
    TraceRecord record{.activity = activity_,
                       .name = std::string(name_),
                       .device = device_,
                       .stream = on_stream ? served->name() : Stream::current(device_).name(),
                       .thread = on_stream ? 0 : thread_id(),
                       .duration_ns = duration,
                       .bytes = bytes_};
    const std::lock_guard lock(session().mutex);
    std::optional<Trace>& trace = session().trace;
    record.start_ns = start_ns_ - session().start_ns;
    if (!trace || record.start_ns < 0) return;
    if (trace->records.size() < kMostRecords) {
      trace->records.push_back(std::move(record));
    } else {
      ++trace->dropped;
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the work itself succeeded
  }
}

std::string to_string(Activity activity) {
  if (activity == Activity::Kernel) return "kernel";
  return activity == Activity::Copy ? "copy" : "allocation";
}

std::string summarize(const Trace& trace) {
  struct Total {
    int64_t calls = 0;
    int64_t ns = 0;
    double bytes = 0;
  };
  using Key = std::tuple<std::string, Activity, std::string_view>;
  std::map<Key, Total> totals;
  size_t name_width = 4;
  for (const TraceRecord& record : trace.records) {
    Total& total = totals[{to_string(record.device), record.activity, record.name}];
    total = {total.calls + 1, total.ns + record.duration_ns,
             total.bytes + static_cast<double>(record.bytes)};
    name_width = std::max(name_width, record.name.size());
  }
  std::vector<std::pair<Key, Total>> rows(totals.begin(), totals.end());
  std::ranges::sort(rows, {}, [](const auto& row) { return -row.second.ns; });

  std::string table = format("{:<{}}  {:<10}  {:<9}  {:>7}  {:>10}  {:>10}  {:>10}\n", "name",
                             name_width, "kind", "device", "calls", "total ms", "mean us", "MB");
  for (const auto& [key, total] : rows) {
    const auto& [device, activity, name] = key;
    const auto ns = static_cast<double>(total.ns);
    table += format("{:<{}}  {:<10}  {:<9}  {:>7}  {:>10.3f}  {:>10.1f}  {:>10.2f}\n", name,
                    name_width, activity, device, total.calls, ns / 1e6,
                    ns / 1e3 / static_cast<double>(total.calls), total.bytes / 1e6);
  }
  if (trace.dropped > 0) table += format("{} later records were dropped\n", trace.dropped);
  return table;
}

}  // namespace wootz
