// Runs a Program.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/program.h"
#include "runtime/tensor_view.h"

namespace wootz {

struct LaunchTiming {
  const step::Launch* launch = nullptr;
  double seconds = 0;
  int64_t flops = 0;
  int64_t bytes_moved = 0;
};

struct RunOptions {
  int threads = 1;
  /// If set, receives one entry for each launch that ran.
  std::vector<LaunchTiming>* timings = nullptr;
};

/// A Program with its code loaded. Any number of threads may run it at once.
class Executable {
 public:
  explicit Executable(Program program);
  Executable(Executable&&) noexcept;
  Executable& operator=(Executable&&) noexcept;
  ~Executable();

  const Program& program() const;

  /// Checks `inputs` against the Program and runs it. `outputs` has one entry for each output:
  /// a default-constructed Buffer is replaced by a new one, and any other is checked and written.
  /// After an error the Executable works as before.
  void run(std::span<const Buffer> inputs, std::span<Buffer> outputs,
           const RunOptions& options) const;
  /// The same, into the caller's outputs. Once it has seen the largest shapes it allocates nothing.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
           const RunOptions& options) const;

  /// Checks the dtypes and shapes of `inputs`, and sets the symbols that follow from them.
  /// `symbols` has one entry for each of the Program's. No data is read.
  void solve_symbols(std::span<const TensorView> inputs, std::span<int64_t> symbols) const;

 private:
  struct Loaded;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace wootz
