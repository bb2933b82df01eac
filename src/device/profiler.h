// Records the kernels, copies and allocations of the whole process.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"
#include "device/work.h"

namespace wootz {

struct TraceOptions {
  bool intervals = true;  // show each record from its start to its end
  bool events = false;    // show the instant at which it ended
  /// Makes each submission to a stream wait for its work.
  bool wait_until_completed = false;

  /// `mode` is "interval", "event", or both with a comma between. Case and spaces do not matter.
  static TraceOptions parse(std::string_view mode, bool wait_until_completed);
};

struct TraceRecord {
  Activity activity;
  std::string name;
  Device device;
  std::string stream;
  int thread = 0;        // the caller that did it, or 0 if the stream's own thread did
  int64_t start_ns = 0;  // from the start of the trace
  int64_t duration_ns = 0;
  int64_t bytes = 0;
};

struct Trace {
  TraceOptions options;
  std::vector<TraceRecord> records;  // by their start
  int64_t dropped = 0;               // records past the most that are kept
};

/// Both wait for queued work first. Starting twice, or stopping without a start, is an error.
void start_profiler(const TraceOptions& options);
Trace stop_profiler();

std::string to_string(Activity activity);
/// A table of the calls, time and bytes for each device and name, the longest first.
std::string summarize(const Trace& trace);

namespace detail {
inline std::atomic<bool> profiling = false;
inline std::atomic<bool> profiler_waits = false;
}  // namespace detail

inline bool is_profiling() { return detail::profiling.load(std::memory_order_relaxed); }
inline bool profiler_waits_for_work() { return detail::profiler_waits; }

/// Records its own lifetime, if the profiler is on and `name`, which must outlive it, is not empty.
class ProfileScope {
 public:
  ProfileScope(Activity activity, std::string_view name, const Device& device, int64_t bytes)
      : activity_(activity), name_(name), device_(device), bytes_(bytes) {
    if (is_profiling() && !name.empty()) start_ns_ = now_ns();
  }
  ProfileScope(const ProfileScope&) = delete;
  ProfileScope& operator=(const ProfileScope&) = delete;
  ~ProfileScope() {
    if (start_ns_ != 0) record();
  }

  static int64_t now_ns();

 private:
  void record() const noexcept;

  Activity activity_;
  std::string_view name_;
  Device device_;
  int64_t bytes_;
  int64_t start_ns_ = 0;
};

}  // namespace wootz
