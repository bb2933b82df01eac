#include "drivers/cuda/foreign_streams.h"

#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "device/stream.h"
#include "drivers/cuda/context.h"
#include "drivers/cuda/cuda_backend.h"

namespace wootz::cuda {
namespace {

bool is_capturing(const Context& context, CUstream_st* stream) {
  CaptureStatus status = CaptureStatus::None;
  call(context, "ask about another library's stream", cu().StreamIsCapturing, stream, &status);
  return status != CaptureStatus::None;
}

/// One of its own, so that no other work is held up.
Stream release_stream(const Device& device) {
  static auto* const mutex = new std::mutex;
  static auto* const streams = new std::map<int, Stream>;
  const std::lock_guard lock(*mutex);
  return streams->try_emplace(device.index(), device).first->second;
}

}  // namespace

void wait_for(const Device& device, ForeignStream stream) {
  const Context& context = context_of(device);
  auto* handle = reinterpret_cast<CUstream_st*>(stream);
  if (is_capturing(context, handle)) {
    fail(ErrorKind::Runtime,
         "the tensor's stream is being captured into a CUDA graph, which Wootz's work cannot join");
  }
  call(context, "wait for another library's stream", cu().StreamSynchronize, handle);
}

void release_after(Buffer buffer, ForeignStream stream) noexcept {
  try {
    const Device device = buffer.device();
    const Context& context = context_of(device);
    auto* handle = reinterpret_cast<CUstream_st*>(stream);
    const Context::Scope scope(context);
    if (is_capturing(context, handle) || cu().StreamQuery(handle) != Status::NotReady) return;
    const std::shared_ptr<CUevent_st> event = create<OwnedEvent>(
        context, "create an event", cu().EventCreate, kEventBlockingSync | kEventDisableTiming);
    check(cu().EventRecord(event.get(), handle), "record an event");
    const auto wait = [&context, event, kept = std::move(buffer)](Queue* /*queue*/) {
      call(context, "wait for another library's stream", cu().EventSynchronize, event.get());
    };
    release_stream(device).submit({.run = wait});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device is past use
  }
}

}  // namespace wootz::cuda
