// Streams run work in order and in the background. Events mark points in them.
#pragma once

#include <memory>
#include <string>

#include "device/device.h"
#include "device/work.h"

namespace wootz {

class Event;
class Timeline;

/// A handle that any thread may use. Queued work goes on after the last handle is gone.
///
/// If work fails, later work still runs, and the first error is raised once: by the next wait for
/// the Stream, its Device, a later Event or a Buffer that the work used.
class Stream {
 public:
  explicit Stream(const Device& device);
  explicit Stream(std::shared_ptr<Timeline> timeline) : timeline_(std::move(timeline)) {}

  /// The innermost Stream of `device` that this thread has entered, or else the default one.
  static Stream current(const Device& device);
  void enter() const;
  void leave() const;

  const Device& device() const;
  /// Such as "stream 3".
  const std::string& name() const;
  bool is_default() const { return *this == device().default_stream(); }

  /// The CPU's default stream runs the work before it returns, and raises its error at once.
  void submit(Work work) const;
  void synchronize() const;
  Event record_event(bool enable_timing = false) const;
  /// Holds back later work until the other's work so far, or the Event's last record, is reached.
  void wait_for(const Stream& other) const;
  void wait_for(const Event& event) const;

  const std::shared_ptr<Timeline>& timeline() const { return timeline_; }
  bool operator==(const Stream&) const = default;

 private:
  std::shared_ptr<Timeline> timeline_;
};

/// Makes a Stream current for as long as it lives.
class StreamScope {
 public:
  explicit StreamScope(Stream stream) : stream_(std::move(stream)) { stream_.enter(); }
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope() { stream_.leave(); }

 private:
  Stream stream_;
};

/// A handle that any thread may use. Recording again replaces the point that it marks.
class Event {
 public:
  explicit Event(const Device& device, bool enable_timing = false);

  const Device& device() const;
  void record(const Stream& stream) const;
  /// Whether it has been recorded and reached.
  bool query() const;
  /// Returns at once if it has not been recorded.
  void synchronize() const;
  /// Waits for both, which need timing enabled, and gives the time from this one to `end`.
  double elapsed_milliseconds(const Event& end) const;

 private:
  friend class Stream;
  struct Mark;
  struct State;

  std::shared_ptr<const Mark> mark() const;

  std::shared_ptr<State> state_;
};

}  // namespace wootz
