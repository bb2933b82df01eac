// Runs a Program.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "device/buffer.h"
#include "device/device.h"
#include "execute/tensor_view.h"
#include "program/program.h"

namespace wootz {

struct LaunchTiming {
  const step::Launch* launch = nullptr;
  double seconds = 0;
  int64_t flops = 0;
  int64_t bytes_moved = 0;
  /// On the CPU.
  int64_t tasks = 0;
  int64_t grain = 1;
};

using GiveUpInput = std::function<void(int input)>;

struct RunOptions {
  int threads = 1;
  /// If set, receives one entry for each launch that ran.
  std::vector<LaunchTiming>* timings = nullptr;
  /// On a GPU, whether new outputs go to the host, so that the call waits for them. By default they
  /// do unless the first input is on the device.
  std::optional<bool> results_on_host;
  /// On the CPU, whether a launch that reads much of a mapped file gives up its pages as it goes.
  bool streams_inputs = false;
  /// On the CPU, it is told of each input that the Program releases, and may free its memory.
  const GiveUpInput* give_up = nullptr;
};

/// What code for `device` is compiled for, or nothing if it is the CPU. Throws if it runs no
/// models.
std::optional<GpuTarget> gpu_target_of(const Device& device);
/// Throws an error that says why, unless `device` runs code for `target`.
void require_support(const Target& target, const Device& device);

/// A Program with its code loaded. Any number of threads may run it at once.
class Executable {
 public:
  /// For the CPU.
  explicit Executable(Program program);
  /// On a GPU it compiles the kernels, and uploads those weights that the device lacks.
  Executable(Program program, const Device& device);
  Executable(Executable&&) noexcept;
  Executable& operator=(Executable&&) noexcept;
  ~Executable();

  const Program& program() const;
  const Device& device() const;

  /// Checks `inputs` against the Program and runs it. `outputs` has one entry for each output:
  /// a default-constructed Buffer is replaced by a new one, and any other is checked and written.
  /// After an error the Executable works as before.
  ///
  /// On a GPU the work goes to the current stream, and each tensor may be on the device or on the
  /// host. The call waits only if it writes to ordinary host memory. If it does not, a kernel's
  /// fault is raised as any error of queued work is.
  void run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
           const RunOptions& options) const;
  /// The same, into the caller's outputs. On the CPU, once it has seen the largest shapes it
  /// allocates nothing.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
           const RunOptions& options) const;

  /// Checks the dtypes and shapes of `inputs`, and sets the symbols that follow from them.
  /// `symbols` has one entry for each of the Program's. No data is read.
  void solve_symbols(std::span<const TensorView> inputs, std::span<int64_t> symbols) const;

 private:
  struct Loaded;
  std::unique_ptr<Loaded> loaded_;
};

/// Buffers over the memory of `views`, which they do not keep alive. `specs` and `role` name them.
std::vector<Buffer> buffers_over(std::span<const TensorView> views,
                                 std::span<const TensorSpec> specs, std::string_view role);

}  // namespace wootz
