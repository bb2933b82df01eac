#include "formats/chrome_trace.h"

#include <map>
#include <utility>

#include "base/format.h"
#include "os/atomic_file.h"

namespace wootz {
namespace {

std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char letter : text) {
    const bool is_plain = letter >= ' ' && letter != '"' && letter != '\\';
    result +=
        is_plain ? std::string(1, static_cast<char>(letter)) : format("\\u{:04x}", int{letter});
  }
  return result + '"';
}

double microseconds(int64_t ns) { return static_cast<double>(ns) / 1e3; }

class TraceWriter {
 public:
  explicit TraceWriter(const std::string& path) : file_(path) {}

  void add(const TraceRecord& record, const TraceOptions& options) {
    const std::string fields =
        format(R"("name":{},"cat":"{}",{},"args":{{"bytes":{}}})", json_string(record.name),
               record.activity, track_of(record), record.bytes);
    if (options.intervals) {
      emit(format(R"({{"ph":"X","ts":{:.3f},"dur":{:.3f},{}}})", microseconds(record.start_ns),
                  microseconds(record.duration_ns), fields));
    }
    if (options.events) {
      emit(format(R"({{"ph":"i","s":"t","ts":{:.3f},{}}})",
                  microseconds(record.start_ns + record.duration_ns), fields));
    }
  }

  void finish() {
    file_.write(pending_ + "\n]}\n");
    file_.commit();
  }

 private:
  /// Intervals on a track must nest, so what callers do themselves gets a track for each thread.
  std::string track_of(const TraceRecord& record) {
    const auto [process, is_new_process] =
        processes_.try_emplace(to_string(record.device), processes_.size() + 1);
    const std::string label =
        record.thread == 0 ? record.stream : format("{}, thread {}", record.stream, record.thread);
    const auto [track, is_new_track] =
        tracks_.try_emplace({process->second, label}, kFirstTrack + tracks_.size());
    std::string ids = format(R"("pid":{},"tid":{})", process->second, track->second);
    const auto name = [&](std::string_view what, std::string_view text) {
      emit(format(R"({{"ph":"M","name":"{}_name",{},"args":{{"name":{}}}}})", what, ids,
                  json_string(text)));
    };
    if (is_new_process) name("process", format("{} ({})", record.device, record.device.name()));
    if (is_new_track) name("thread", label);
    return ids;
  }

  void emit(std::string_view event) {
    pending_.append(std::exchange(separator_, ",\n")).append(event);
    if (pending_.size() > size_t{1} << 16) file_.write(std::exchange(pending_, ""));
  }

  /// Viewers take a thread with its process's id for the main one.
  static constexpr size_t kFirstTrack = 1000;

  AtomicFile file_;
  std::string pending_ = R"({"displayTimeUnit":"ns","traceEvents":[)";
  const char* separator_ = "\n";
  std::map<std::string, size_t> processes_;
  std::map<std::pair<size_t, std::string>, size_t> tracks_;
};

}  // namespace

void save_chrome_trace(const std::string& path, const Trace& trace) {
  TraceWriter writer(path);
  for (const TraceRecord& record : trace.records) writer.add(record, trace.options);
  writer.finish();
}

}  // namespace wootz
