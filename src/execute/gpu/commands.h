// What a run has a GPU do. The caller's thread works the commands out, and a stream's plays them.
#pragma once

#include <cstdint>
#include <functional>
#include <variant>
#include <vector>

#include "device/backend.h"
#include "program/program.h"

namespace wootz::gpu {

struct Pointer {
  DeviceMemory memory;
  int64_t offset = 0;  // in bytes

  bool operator==(const Pointer&) const = default;
};

struct Launch {
  const step::Launch* step = nullptr;
  int64_t groups = 0;
  std::vector<Pointer> buffers;
  std::vector<int64_t> scalars;
  DeviceMemory scratch;
  // Only if the launch is timed.
  int64_t flops = 0;
  int64_t bytes_moved = 0;

  bool operator==(const Launch&) const = default;
};

/// The two sides do not overlap.
struct Copy {
  Pointer destination;
  Pointer source;
  int64_t bytes = 0;

  bool operator==(const Copy&) const = default;
};

/// Commands that stay within the device, and so can be recorded. Equal ones do the same.
using Commands = std::vector<std::variant<Launch, Copy>>;

/// A copy to or from the host, or between layouts.
struct Transfer {
  const char* name = "";  // for the profiler
  int64_t bytes = 0;
  std::function<void(Queue&)> run;
};

/// Commands that all run, even after one of them has met a fault.
struct Batch {
  Commands commands;
  /// Puts back what they overwrite in the call's inputs. See undo.h.
  Commands undo;
};

/// A kernel's fault ends it after the Batch that holds the kernel.
using Script = std::vector<std::variant<Batch, Transfer>>;

}  // namespace wootz::gpu
