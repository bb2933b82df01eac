// Devices, buffers, streams and events.
#include "base/error.h"
#include "capi/boundary.h"
#include "drivers/registry.h"

struct wootz_device {
  wootz::Device device;
};
struct wootz_event {
  wootz::Event event;
};

using namespace wootz;
using namespace wootz::capi;

namespace {

Device device_or_cpu(const wootz_device* device) {
  return device != nullptr ? device->device : Device::cpu();
}

}  // namespace

wootz_status wootz_manual_seed(uint64_t seed) {
  return guarded([&] { seed_all_devices(seed); });
}

wootz_status wootz_device_count(const char* kind, size_t* count) {
  return guarded(
      [&] { *required(count, "count") = probe_devices(required(kind, "kind")).devices.size(); });
}

wootz_status wootz_device_open(const char* name, wootz_device** result) {
  return hand_out(result, [&] { return new wootz_device{find_device(required(name, "name"))}; });
}

void wootz_device_free(wootz_device* device) { delete device; }

const char* wootz_device_kind(const wootz_device* device) {
  return device_or_cpu(device).kind().c_str();
}

int32_t wootz_device_index(const wootz_device* device) { return device_or_cpu(device).index(); }

const char* wootz_device_name(const wootz_device* device) {
  return device_or_cpu(device).name().c_str();
}

wootz_status wootz_device_synchronize(const wootz_device* device) {
  return guarded([&] { device_or_cpu(device).synchronize(); });
}

wootz_status wootz_buffer_create(wootz_dtype dtype, int32_t ndim, const int64_t* shape,
                                 const wootz_device* device, wootz_buffer** result) {
  return hand_out(result, [&] {
    if (ndim < 0 || ndim > kMaxRank) {
      fail(ErrorKind::Value, "ndim must be from 0 to {}, not {}", kMaxRank, ndim);
    }
    if (dtype.lanes != 1) fail(ErrorKind::Type, "a dtype has 1 lane, not {}", dtype.lanes);
    required(shape, "shape", ndim);
    return new wootz_buffer(
        Buffer(dtype_from_c(dtype), Sizes(shape, shape + ndim), device_or_cpu(device)));
  });
}

wootz_status wootz_buffer_wrap(const wootz_tensor* tensor, void* context, wootz_release release,
                               wootz_buffer** result) {
  return guarded([&] {
    std::shared_ptr<void> owner = owner_of(context, release);
    required(result, "result");
    const auto given = std::bit_cast<dlpack::Tensor>(*required(tensor, "tensor"));
    *result = new wootz_buffer(dlpack::import_tensor(given, 0, std::move(owner)));
  });
}

void wootz_buffer_free(wootz_buffer* buffer) { delete buffer; }

const wootz_tensor* wootz_buffer_tensor(const wootz_buffer* buffer) {
  return buffer != nullptr ? &buffer->tensor : nullptr;
}

wootz_status wootz_buffer_copy(const wootz_buffer* destination, const wootz_buffer* source,
                               const wootz_stream* stream) {
  return guarded([&] {
    const Buffer& to = required(destination, "destination")->buffer;
    const Buffer& from = required(source, "source")->buffer;
    if (stream == nullptr) {
      to.inplace_copy_from(from);
      to.synchronize();
      return;
    }
    const Device& device = stream->stream.device();
    if (device != to.device() && device != from.device()) {
      fail(ErrorKind::Value, "a stream of {} cannot copy from {} to {}", device, from.device(),
           to.device());
    }
    const StreamScope current(stream->stream);
    to.inplace_copy_from(from);
  });
}

wootz_status wootz_buffer_synchronize(const wootz_buffer* buffer) {
  return guarded([&] { required(buffer, "buffer")->buffer.synchronize(); });
}

wootz_status wootz_stream_create(const wootz_device* device, wootz_stream** result) {
  return hand_out(result, [&] { return new wootz_stream{Stream(device_or_cpu(device))}; });
}

void wootz_stream_free(wootz_stream* stream) { delete stream; }

wootz_status wootz_stream_synchronize(const wootz_stream* stream) {
  return guarded([&] { required(stream, "stream")->stream.synchronize(); });
}

wootz_status wootz_stream_wait_for(const wootz_stream* stream, const wootz_event* event) {
  return guarded(
      [&] { required(stream, "stream")->stream.wait_for(required(event, "event")->event); });
}

wootz_status wootz_event_create(const wootz_device* device, int enable_timing,
                                wootz_event** result) {
  return hand_out(
      result, [&] { return new wootz_event{Event(device_or_cpu(device), enable_timing != 0)}; });
}

void wootz_event_free(wootz_event* event) { delete event; }

wootz_status wootz_event_record(const wootz_event* event, const wootz_stream* stream) {
  return guarded(
      [&] { required(event, "event")->event.record(required(stream, "stream")->stream); });
}

wootz_status wootz_event_query(const wootz_event* event, int* reached) {
  return guarded(
      [&] { *required(reached, "reached") = required(event, "event")->event.query() ? 1 : 0; });
}

wootz_status wootz_event_synchronize(const wootz_event* event) {
  return guarded([&] { required(event, "event")->event.synchronize(); });
}

wootz_status wootz_event_elapsed_time(const wootz_event* start, const wootz_event* end,
                                      double* milliseconds) {
  return guarded([&] {
    *required(milliseconds, "milliseconds") =
        required(start, "start")->event.elapsed_milliseconds(required(end, "end")->event);
  });
}
