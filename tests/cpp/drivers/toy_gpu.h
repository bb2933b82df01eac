// A GPU that passes all work on to an OpenCL device, counts it, and can record as CUDA does.
#pragma once

#include <atomic>
#include <utility>

#include "base/error.h"
#include "device/device_code.h"
#include "device/strided_copy.h"

namespace wootz {

class ToyGpu final : public Backend {
 public:
  struct Counts {
    std::atomic<int> builds, loads, writes, reads, launches, recordings, replays, live_recordings;
  };

  explicit ToyGpu(Backend& real) : real_(real), target(real.gpu_target().value()) {}

  std::string name() const override { return "toy"; }
  int64_t recommended_memory() const override { return real_.recommended_memory(); }
  std::optional<GpuTarget> gpu_target() const override { return target; }
  std::string compiler_version() const override { return version; }
  std::optional<DeviceMemory> allocate(int64_t bytes, bool pinned) override {
    return real_.allocate(bytes, pinned);
  }
  void free(const DeviceMemory& memory, int64_t bytes, bool pinned) noexcept override {
    real_.free(memory, bytes, pinned);
  }
  std::unique_ptr<Queue> open_queue() override {
    return std::make_unique<ToyQueue>(real_.open_queue(), counts);
  }
  std::unique_ptr<DeviceCode> compile_generated(const std::string& source) override {
    ++counts.builds;
    if (!target.float64 && source.find("double") != std::string::npos) {
      fail(ErrorKind::Value, "unknown type name");
    }
    return std::make_unique<ToyCode>(real_.compile_generated(source), most_threads);
  }
  std::unique_ptr<DeviceCode> load(std::span<const std::byte> binary) override {
    if (refuses_binaries) fail(ErrorKind::Value, "the driver has changed");
    ++counts.loads;
    return std::make_unique<ToyCode>(real_.load(binary), most_threads);
  }

 private:
  using Command = std::function<void(Queue&)>;

  struct ToyQueue final : Queue {
    struct ToyRecording final : Recording {
      explicit ToyRecording(Counts& counts) : counts(counts) { ++counts.live_recordings; }
      ~ToyRecording() override { --counts.live_recordings; }
      void replay(Queue& queue) override {
        ++counts.replays;
        for (const Command& command : commands) command(*static_cast<ToyQueue&>(queue).real);
      }

      Counts& counts;
      std::vector<Command> commands;
    };

    ToyQueue(std::unique_ptr<Queue> real, Counts& counts) : real(std::move(real)), counts(counts) {}

    void perform(Command command) const {
      if (recording == nullptr) return command(*real);
      recording->commands.push_back(std::move(command));
    }
    Queue& outside_recording() const {
      WOOTZ_ASSERT(recording == nullptr);
      return *real;
    }

    void write(const DeviceMemory& memory, int64_t at, std::span<const std::byte> bytes) override {
      ++counts.writes;
      outside_recording().write(memory, at, bytes);
    }
    void read(const DeviceMemory& memory, int64_t at, std::span<std::byte> bytes) override {
      ++counts.reads;
      outside_recording().read(memory, at, bytes);
    }
    void wait() override { outside_recording().wait(); }
    void fill(const DeviceMemory& memory, int64_t at, int64_t bytes,
              std::span<const std::byte> pattern) override {
      perform([=, kept = std::vector(pattern.begin(), pattern.end())](Queue& queue) {
        queue.fill(memory, at, bytes, kept);
      });
    }
    void copy(const DevicePosition& to, const DevicePosition& from, const CopyLoops& loops,
              DType dtype) override {
      WOOTZ_ASSERT(recording == nullptr || loops.is_dense());
      perform([=](Queue& queue) { queue.copy(to, from, loops, dtype); });
    }
    std::unique_ptr<Recording> record(const std::function<void()>& commands) override {
      auto result = std::make_unique<ToyRecording>(counts);
      recording = result.get();
      commands();
      recording = nullptr;
      ++counts.recordings;
      return result;
    }

    std::unique_ptr<Queue> real;
    Counts& counts;
    ToyRecording* recording = nullptr;
  };

  struct ToyCode final : DeviceCode {
    ToyCode(std::unique_ptr<DeviceCode> code, int64_t most_threads)
        : real(std::move(code)), infos(real->kernels()) {
      for (KernelInfo& info : infos) info.max_group_size = most_threads;
    }

    const std::vector<KernelInfo>& kernels() const override { return infos; }
    std::vector<std::byte> binary() const override { return real->binary(); }
    void launch(Queue& queue, const KernelLaunch& launch) override {
      auto& toy = static_cast<ToyQueue&>(queue);
      ++toy.counts.launches;
      toy.perform([this, launch](Queue& inner) { real->launch(inner, launch); });
    }

    std::unique_ptr<DeviceCode> real;
    std::vector<KernelInfo> infos;
  };

  Backend& real_;

 public:
  GpuTarget target;
  std::string version;  // empty, so that nothing is cached
  int64_t most_threads = 256;
  bool refuses_binaries = false;
  Counts counts{};
};

}  // namespace wootz
