#include "cli/progress.h"

#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <utility>

namespace wootz::cli {
namespace {

constexpr std::chrono::seconds kFirstReport(2);
constexpr std::chrono::seconds kLaterReports(10);

void report_until_stopped(const std::stop_token& stop, const std::string& activity) {
  const Stopwatch stopwatch;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleep;
  const auto stopped = [&] { return stop.stop_requested(); };
  for (auto pause = kFirstReport; !sleep.wait_for(lock, stop, pause, stopped);
       pause = kLaterReports) {
    std::fprintf(stderr, "wootz: %s (%.0f s so far)\n", activity.c_str(), stopwatch.seconds());
  }
}

}  // namespace

Progress::Progress(std::string activity) : reporter_(report_until_stopped, std::move(activity)) {}

}  // namespace wootz::cli
