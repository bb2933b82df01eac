// The operations that move elements. Each is broken into steps that a Queue or the host can do.
#include "device/transfer.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "base/convert.h"
#include "base/error.h"
#include "device/storage.h"
#include "device/stream.h"
#include "device/strided_copy.h"
#include "os/host_info.h"

namespace wootz {
namespace {

/// Asking for the thread count costs a system call, which a small copy should not pay.
int threads_for(const Buffer& buffer) {
  return buffer.size_in_bytes() < int64_t{128} << 10 ? 1 : default_thread_count();
}

/// Whether the elements, in order, are exactly a run of bytes.
bool is_byte_run(const Buffer& buffer) {
  return buffer.is_contiguous() && buffer.bit_offset() % 8 == 0 &&
         buffer.num_elements() * size_in_bits(buffer.dtype()) % 8 == 0;
}

bool is_pageable(const Buffer& buffer) { return buffer.in_host_memory() && !buffer.pinned(); }

/// With each axis of stride 0 cut to one position.
Buffer without_repeats(Buffer buffer) {
  for (int axis = 0; axis < buffer.rank(); ++axis) {
    if (buffer.strides()[axis] == 0) buffer = buffer.slice(axis, 0, 1);
  }
  return buffer;
}

Buffer empty_like(const Buffer& buffer, DType dtype) {
  return {dtype, buffer.shape(), buffer.device(), buffer.pinned()};
}

DevicePosition device_position(const Buffer& buffer) {
  return {buffer.storage()->memory(), buffer.bit_offset()};
}

void convert_on_host(const Buffer& destination, const Buffer& source, int threads) {
  constexpr int64_t kChunk = 4096;
  const int64_t count = source.num_elements();
  const auto convert_chunks = [&](int64_t begin, int64_t end, int /*thread*/) {
    const int64_t start = begin * kChunk;
    const auto at = [&](const Buffer& b) { return b.data() + start * size_in_bits(b.dtype()) / 8; };
    convert_elements(at(destination), destination.dtype(), at(source), source.dtype(),
                     std::min(end * kChunk, count) - start);
  };
  ThreadTeam(threads).run((count + kChunk - 1) / kChunk, 8, convert_chunks);
}

/// Steps that go to the current stream of one device as one piece of work. Every Buffer that it is
/// given is in host memory or on that device, and has elements.
class Submission {
 public:
  explicit Submission(const Device& device) : stream_(Stream::current(device)) {}

  const Stream& stream() const { return stream_; }

  void copy(Buffer destination, Buffer source) {
    if (destination.shape() != source.shape() && destination.is_contiguous()) {
      destination = destination.view(destination.dtype(), source.shape());
    }
    const bool reshapes = destination.shape() != source.shape();
    if ((reshapes && !source.is_contiguous()) || destination.may_overlap(source)) {
      source = contiguous_copy(source);
    }
    if (reshapes) source = source.view(source.dtype(), destination.shape());

    if (destination.in_host_memory() == source.in_host_memory()) {
      copy_in_place(destination, source);
    } else if (source.in_host_memory()) {
      upload(destination, source);
    } else {
      download(destination, source);
    }
  }

  /// `destination` is contiguous and new. Conversions run on the host.
  void convert(const Buffer& destination, const Buffer& source) {
    Buffer from = source;
    if (!source.in_host_memory() || !is_byte_run(source)) {
      from = Buffer(source.dtype(), source.shape());
      copy(from, source);
    }
    const Buffer to =
        destination.in_host_memory() ? destination : Buffer(destination.dtype(), source.shape());
    add(to, from, [to, from, threads = threads_for(to)](Queue* /*queue*/) {
      convert_on_host(to, from, threads);
    });
    if (!destination.in_host_memory()) copy(destination, to);
  }

  void submit(std::string name, int64_t bytes) {
    stream_.submit({.uses = std::move(uses_),
                    .run =
                        [steps = std::move(steps_)](Queue* queue) {
                          for (const auto& step : steps) step(queue);
                        },
                    .activity = Activity::Copy,
                    .name = std::move(name),
                    .bytes = bytes});
  }

 private:
  void add(const Buffer& written, const Buffer& read, std::function<void(Queue*)> step) {
    uses_.push_back({written.storage(), Access::Write});
    uses_.push_back({read.storage(), Access::Read});
    steps_.push_back(std::move(step));
  }

  Buffer contiguous_copy(const Buffer& source) {
    Buffer result(source.dtype(), source.shape(),
                  source.in_host_memory() ? Device::cpu() : source.device());
    copy_in_place(result, source);
    return result;
  }

  /// Within the host's memory, or within the device's.
  void copy_in_place(const Buffer& to, const Buffer& from) {
    add(to, from, [to, from, threads = threads_for(to)](Queue* queue) {
      const CopyLoops loops(to.shape(), to.strides(), from.strides());
      if (to.in_host_memory()) {
        copy_strided(host_position(to), host_position(from), loops, to.dtype(), threads);
      } else {
        queue->copy(device_position(to), device_position(from), loops, to.dtype());
      }
    });
  }

  void upload(const Buffer& destination, const Buffer& source) {
    Buffer from = without_repeats(source);
    if (from.num_elements() == 1 && is_byte_run(from) && is_byte_run(destination)) {
      add(destination, from, [to = destination, from](Queue* queue) {
        queue->fill(to.storage()->memory(), to.bit_offset() / 8, to.size_in_bytes(), from.bytes());
      });
      return;
    }
    if (!is_byte_run(from)) from = contiguous_copy(from);
    const bool direct = is_byte_run(destination) && from.shape() == destination.shape();
    const Buffer to = direct ? destination : Buffer(from.dtype(), from.shape(), stream_.device());
    add(to, from, [to, from](Queue* queue) {
      queue->write(to.storage()->memory(), to.bit_offset() / 8, from.bytes());
    });
    if (!direct) copy_in_place(destination, to.broadcast_to(destination.shape()));
  }

  void download(const Buffer& destination, const Buffer& source) {
    const Buffer from = is_byte_run(source) ? source : contiguous_copy(source);
    const bool direct = is_byte_run(destination);
    const Buffer to = direct ? destination : Buffer(from.dtype(), from.shape());
    add(to, from, [to, from](Queue* queue) {
      queue->read(from.storage()->memory(), from.bit_offset() / 8, to.bytes());
    });
    if (!direct) copy_in_place(destination, to);
  }

  Stream stream_;
  std::vector<Work::Use> uses_;
  std::vector<std::function<void(Queue*)>> steps_;
};

void check_copy(const Buffer& destination, const Buffer& source) {
  if (destination.dtype() != source.dtype()) {
    fail(ErrorKind::Value, "cannot copy {} into {}: the dtypes differ; convert with astype",
         source.dtype(), destination.dtype());
  }
  if (destination.num_elements() != source.num_elements()) {
    fail(ErrorKind::Value, "cannot copy {} elements (shape {}) into {} (shape {})",
         source.num_elements(), shape_to_string(source.shape()), destination.num_elements(),
         shape_to_string(destination.shape()));
  }
  if (destination.read_only()) fail(ErrorKind::Value, "cannot write to a read-only Buffer");
  if (repeats_elements(destination.shape(), destination.strides())) {
    fail(ErrorKind::Value, "cannot write to a Buffer whose elements share memory (strides {})",
         shape_to_string(destination.strides()));
  }
}

/// Whose stream does a copy: the device whose memory is involved, or that pinned it, or the CPU.
Device device_for(const Buffer& destination, const Buffer& source) {
  if (!destination.in_host_memory()) return destination.device();
  const bool source_decides = !source.in_host_memory() || destination.device().is_host();
  return source_decides ? source.device() : destination.device();
}

const char* direction(const Buffer& destination, const Buffer& source) {
  if (source.in_host_memory())
    return destination.in_host_memory() ? "host to host" : "host to device";
  return destination.in_host_memory() ? "device to host" : "device to device";
}

/// The copies that go to one device.
struct CopyGroup {
  Submission submission;
  const char* name;
  int64_t bytes = 0;
  bool touches_pageable = false;

  void add(const Buffer& destination, Buffer source) {
    if (bytes > 0) name = "batch";
    bytes += source.size_in_bytes();
    touches_pageable = touches_pageable || is_pageable(destination) || is_pageable(source);
    if (!source.in_host_memory() && source.device() != submission.stream().device()) {
      source = source.to(Device::cpu());
    }
    submission.copy(destination, std::move(source));
  }

  /// Other libraries see ordinary host memory and know nothing of streams, so a copy that touches
  /// it runs in the background only on a stream that the user chose.
  void finish() {
    submission.submit(name, bytes);
    const Stream& stream = submission.stream();
    if (touches_pageable && !stream.device().is_host() && stream.is_default()) stream.synchronize();
  }
};

}  // namespace

Buffer Buffer::zeros(DType dtype, Sizes shape) {
  return zeros(dtype, std::move(shape), Device::cpu());
}

Buffer Buffer::zeros(DType dtype, Sizes shape, const Device& device, bool pinned) {
  Buffer result(dtype, std::move(shape), device, pinned);
  const int64_t bytes = result.size_in_bytes();
  if (bytes == 0) return result;
  static uint8_t zero = 0;
  Submission submission(device);
  submission.copy(result.reinterpret(0, DType::UInt8, {bytes}),
                  wrap(&zero, DType::UInt8, {bytes}, {0}, nullptr, /*read_only=*/true));
  submission.submit("zeros", bytes);
  return result;
}

Buffer Buffer::copy() const {
  Buffer result = empty_like(*this, dtype_);
  result.inplace_copy_from(*this);
  return result;
}

Buffer Buffer::to(const Device& device) const {
  if (device == this->device() && in_host_memory() == device.is_host()) return *this;
  Buffer result(dtype_, shape_, device);
  result.inplace_copy_from(*this);
  return result;
}

Buffer Buffer::astype(DType dtype) const {
  if (dtype == dtype_) return copy();
  Buffer result = empty_like(*this, dtype);
  if (num_elements() == 0) return result;
  Submission submission(device());
  submission.convert(result, *this);
  submission.submit("astype", result.size_in_bytes());
  return result;
}

void Buffer::inplace_copy_from(const Buffer& source) const {
  check_copy(*this, source);
  if (num_elements() == 0 || same_view(source)) return;
  CopyGroup group{Submission(device_for(*this, source)), direction(*this, source)};
  group.add(*this, source);
  group.finish();
}

void Buffer::synchronize() const { storage_->wait_for(Access::Write); }

void batch_inplace_copy(std::span<const Buffer> destinations, std::span<const Buffer> sources) {
  if (destinations.size() != sources.size()) {
    fail(ErrorKind::Value, "cannot pair {} destinations with {} sources", destinations.size(),
         sources.size());
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    try {
      check_copy(destinations[i], sources[i]);
    } catch (const Error& error) {
      fail(error.kind(), "pair {}: {}", i, error.what());
    }
  }
  std::vector<CopyGroup> groups;
  // A repeat is skipped only while nothing else has written to either of its sides.
  std::map<const Storage*, size_t> last_writer;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Buffer& to = destinations[i];
    const Buffer& from = sources[i];
    if (to.num_elements() == 0 || to.same_view(from)) continue;
    const auto earlier = last_writer.find(to.storage().get());
    const auto changed = last_writer.find(from.storage().get());
    if (earlier != last_writer.end() && destinations[earlier->second].same_view(to) &&
        sources[earlier->second].same_view(from) &&
        (changed == last_writer.end() || changed->second <= earlier->second)) {
      continue;
    }
    last_writer[to.storage().get()] = i;
    const Device device = device_for(to, from);
    auto group = std::ranges::find(groups, device, [](const CopyGroup& candidate) {
      return candidate.submission.stream().device();
    });
    if (group == groups.end())
      group = groups.insert(group, {Submission(device), direction(to, from)});
    group->add(to, from);
  }
  for (CopyGroup& group : groups) group.finish();
}

void copy_pinned_to_destinations(const Buffer& source, std::span<const Buffer> destinations) {
  if (!source.in_host_memory()) {
    fail(ErrorKind::Value, "the source must be pinned or on the CPU, but it is on {}",
         source.device());
  }
  batch_inplace_copy(destinations, std::vector(destinations.size(), source));
  for (const Buffer& destination : destinations) {
    source.storage()->stream().wait_for(Stream::current(device_for(destination, source)));
  }
}

}  // namespace wootz
