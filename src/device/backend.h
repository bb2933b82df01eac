// What a kind of device supplies. Streams, events, caching and profiling are built on top.
//
// The least is a Backend that allocates and a Queue that reads and writes. The rest has defaults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "target/gpu_target.h"

namespace wootz {

class CopyLoops;
class DeviceCode;
class Queue;

/// One allocation.
struct DeviceMemory {
  void* handle = nullptr;     // the driver's name for it
  std::byte* host = nullptr;  // its address, if the host can use one

  bool operator==(const DeviceMemory&) const = default;
};

/// Where a tensor starts.
struct DevicePosition {
  DeviceMemory memory;
  int64_t bit_offset = 0;
};

/// Commands that a Queue noted instead of running.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Queues them again, with the same arguments. `queue` came from the same Backend.
  virtual void replay(Queue& queue) = 0;
};

/// Runs commands in order. One thread uses it at a time.
class Queue {
 public:
  virtual ~Queue() = default;

  // These are done with the host's memory when they return. No span is empty.
  virtual void write(const DeviceMemory& memory, int64_t offset,
                     std::span<const std::byte> bytes) = 0;
  virtual void read(const DeviceMemory& memory, int64_t offset, std::span<std::byte> bytes) = 0;
  /// Repeats `pattern`, whose size is a power of two, over `bytes` bytes.
  virtual void fill(const DeviceMemory& memory, int64_t offset, int64_t bytes,
                    std::span<const std::byte> pattern);

  /// Copies between tensors that do not overlap. By default that goes through the host.
  virtual void copy(const DevicePosition& destination, const DevicePosition& source,
                    const CopyLoops& loops, DType dtype);
  /// Returns once every command has finished.
  virtual void wait() {}

  /// Notes what `commands` queues here, and runs none of it. That may be launches, fills and dense
  /// copies within the device. Null, without calling it, if the device cannot record.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& /*commands*/) {
    return nullptr;
  }
};

/// One device. Any thread may call it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual int64_t recommended_memory() const = 0;
  /// Whether the child of a `fork` can go on using the device, which GPU drivers do not allow.
  virtual bool survives_fork() const { return false; }
  /// Whether `DeviceMemory::handle` is an address in the process's one space, as CUDA's are. Memory
  /// that was imported twice then overlaps under different handles.
  virtual bool handles_are_addresses() const { return false; }

  /// What models are compiled for to run here. Nothing if the device takes no generated source.
  virtual std::optional<GpuTarget> gpu_target() const { return std::nullopt; }
  /// Whether a CPU plays the part of this GPU, so that "auto" does better to choose the CPU.
  virtual bool is_emulated() const { return false; }

  /// Nothing if memory is exhausted. Pinned memory has an address, aligned to 64.
  virtual std::optional<DeviceMemory> allocate(int64_t bytes, bool pinned) = 0;
  virtual void free(const DeviceMemory& memory, int64_t bytes, bool pinned) noexcept = 0;
  virtual std::unique_ptr<Queue> open_queue() = 0;

  /// Null if the device takes no source. See device_code.h.
  virtual std::unique_ptr<DeviceCode> compile(const std::string& source,
                                              const std::vector<std::string>& include_folders);
  /// The same for generated kernels, as gpu_abi.h asks. Their parameters need not be described.
  virtual std::unique_ptr<DeviceCode> compile_generated(const std::string& source);
  /// All that generated kernels' binaries depend on besides their source, such as the device and
  /// the driver's version. If it is empty, they are not cached.
  virtual std::string compiler_version() const { return {}; }
  /// Takes what `DeviceCode::binary` gave on a device like this one. Null if it takes no code.
  virtual std::unique_ptr<DeviceCode> load(std::span<const std::byte> binary);
};

}  // namespace wootz
