#include "device/stream.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "device/backend.h"
#include "device/profiler.h"
#include "device/timeline.h"

namespace wootz {
namespace {

using Clock = std::chrono::steady_clock;
using enum Timeline::Completion;
using enum Timeline::Errors;

/// Registering a thread-local's destructor ends the process if it finds no memory, so only a thread
/// that enters a stream has the list.
thread_local bool has_entered = false;

std::vector<Stream>& entered_streams() {
  thread_local std::vector<Stream> streams;
  has_entered = true;
  return streams;
}

}  // namespace

struct Event::Mark {
  Ticket ticket;
  std::shared_ptr<Clock::time_point> time;  // set once the ticket is reached
};

struct Event::State {
  State(const Device& device, bool enable_timing) : device(device), enable_timing(enable_timing) {}

  Device device;
  bool enable_timing;
  std::mutex mutex;
  std::shared_ptr<const Mark> mark;
};

Stream::Stream(const Device& device) {
  device.require_usable();
  timeline_ = Timeline::create(device, /*is_default=*/false);
}

Stream Stream::current(const Device& device) {
  if (!has_entered) return device.default_stream();
  const std::vector<Stream>& streams = entered_streams();
  for (auto stream = streams.rbegin(); stream != streams.rend(); ++stream) {
    if (stream->device() == device) return *stream;
  }
  return device.default_stream();
}

void Stream::enter() const { entered_streams().push_back(*this); }

void Stream::leave() const {
  std::vector<Stream>& streams = entered_streams();
  const auto innermost = std::find(streams.rbegin(), streams.rend(), *this);
  if (innermost != streams.rend()) streams.erase(std::next(innermost).base());
}

const Device& Stream::device() const { return timeline_->device(); }
const std::string& Stream::name() const { return timeline_->name(); }

void Stream::submit(Work work) const {
  const Ticket ticket = timeline_->submit(std::move(work), {}, Batched);
  if (profiler_waits_for_work()) Timeline::wait_for(ticket, Keep);
}

void Stream::synchronize() const {
  device().require_usable();
  Timeline::wait_for(timeline_->latest(), Raise);
}

Event Stream::record_event(bool enable_timing) const {
  Event event(device(), enable_timing);
  event.record(*this);
  return event;
}

void Stream::wait_for(const Stream& other) const {
  timeline_->submit({}, {other.timeline_->latest()}, Batched);
}

void Stream::wait_for(const Event& event) const {
  if (const auto mark = event.mark()) timeline_->submit({}, {mark->ticket}, Batched);
}

Event::Event(const Device& device, bool enable_timing)
    : state_(std::make_shared<State>(device, enable_timing)) {
  device.require_usable();
}

const Device& Event::device() const { return state_->device; }

std::shared_ptr<const Event::Mark> Event::mark() const {
  const std::lock_guard lock(state_->mutex);
  return state_->mark;
}

void Event::record(const Stream& stream) const {
  if (stream.device() != device()) {
    fail(ErrorKind::Value, "an Event of {} cannot be recorded on a Stream of {}", device(),
         stream.device());
  }
  const auto time = std::make_shared<Clock::time_point>();
  const auto note_time = [time](Queue* queue) {
    if (queue != nullptr) queue->wait();
    *time = Clock::now();
  };
  auto mark = std::make_shared<const Mark>(
      Mark{stream.timeline()->submit({.run = note_time}, {}, Prompt), time});
  const std::lock_guard lock(state_->mutex);
  state_->mark.swap(mark);
}

bool Event::query() const {
  const auto recorded = mark();
  return recorded != nullptr && Timeline::is_reached(recorded->ticket);
}

void Event::synchronize() const {
  if (const auto recorded = mark()) Timeline::wait_for(recorded->ticket, Raise);
}

double Event::elapsed_milliseconds(const Event& end) const {
  if (!state_->enable_timing || !end.state_->enable_timing) {
    fail(ErrorKind::Runtime, "elapsed_time needs both Events to be made with enable_timing");
  }
  const auto first = mark();
  const auto last = end.mark();
  if (!first || !last) fail(ErrorKind::Runtime, "elapsed_time needs both Events to be recorded");
  Timeline::wait_for(first->ticket, Raise);
  Timeline::wait_for(last->ticket, Raise);
  if (*last->time <= *first->time) {
    fail(ErrorKind::Runtime, "elapsed_time needs the end Event to be reached after the start");
  }
  return std::chrono::duration<double, std::milli>(*last->time - *first->time).count();
}

}  // namespace wootz
