// Commands as a Queue takes them, directly and through a Recording.
#include <random>

#include "buffer_testing.h"
#include "device/backend.h"
#include "device/storage.h"
#include "device/strided_copy.h"
#include "drivers/registry.h"

namespace wootz {
namespace {

constexpr int64_t kBytes = 8192;

/// Random fills and dense copies, each of which may read what the one before it wrote.
class RandomCommands {
 public:
  explicit RandomCommands(const Device& device)
      : buffer_(Buffer::zeros(DType::UInt8, {kBytes}, device)) {
    buffer_.synchronize();
  }

  /// Queues them, or with no queue does them to `expected`.
  void run(Queue* queue, unsigned seed) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    const DeviceMemory& memory = buffer_.storage()->memory();
    for (int i = 0; i < 12; ++i) {
      std::vector<std::byte> pattern(size_t{1} << below(5));
      for (std::byte& byte : pattern) byte = static_cast<std::byte>(i + below(2));
      const int64_t step = int64_t{1} << below(5);
      const int64_t bytes = (1 + below(100)) * std::ssize(pattern);
      const int64_t to = below(100) * step + i % 2 * kBytes / 2;
      const int64_t from = below(100) * step + (1 - i % 2) * kBytes / 2;
      const bool fills = below(2) == 0;
      if (queue == nullptr) {
        for (int64_t j = 0; j < bytes; ++j) {
          expected[to + j] = fills ? pattern[j % pattern.size()] : expected[from + j];
        }
      } else if (fills) {
        queue->fill(memory, to, bytes, pattern);
      } else {
        const CopyLoops loops(Sizes{bytes}, Sizes{1}, Sizes{1});
        queue->copy({memory, 8 * to}, {memory, 8 * from}, loops, DType::UInt8);
      }
    }
  }

  std::vector<std::byte> read(Queue& queue) const {
    std::vector<std::byte> bytes(kBytes);
    queue.read(buffer_.storage()->memory(), 0, bytes);
    return bytes;
  }

  std::vector<std::byte> expected = std::vector<std::byte>(kBytes);

 private:
  Buffer buffer_;
};

TEST(Queue, FillsAndCopiesAtAnyOffset) {
  for (const Device& device : all_devices()) {
    if (device.is_host()) continue;
    const std::unique_ptr<Queue> queue = device.backend().open_queue();
    RandomCommands commands(device);
    for (unsigned seed = 0; seed < 20; ++seed) {
      commands.run(queue.get(), seed);
      commands.run(nullptr, seed);
      ASSERT_EQ(commands.read(*queue), commands.expected) << to_string(device) << ", " << seed;
    }
  }
}

TEST(Queue, ARecordingRunsOnlyWhenItIsReplayed) {
  const ProbeResult cuda = probe_devices("cuda");
  if (cuda.devices.empty()) GTEST_SKIP() << cuda.why_none;
  for (const Device& device : cuda.devices) {
    const std::unique_ptr<Queue> recorder = device.backend().open_queue();
    const std::unique_ptr<Queue> player = device.backend().open_queue();
    RandomCommands commands(device);
    EXPECT_TRUE(raises(ErrorKind::Index, "while recording", [&] {
      recorder->record([] { fail(ErrorKind::Index, "while recording"); });
    }));
    for (unsigned seed = 0; seed < 20; ++seed) {
      const auto recording = recorder->record([&] { commands.run(recorder.get(), seed); });
      ASSERT_EQ(commands.read(*recorder), commands.expected);
      for (Queue* queue : {player.get(), recorder.get()}) {
        recording->replay(*queue);
        commands.run(nullptr, seed);
        ASSERT_EQ(commands.read(*queue), commands.expected) << to_string(device) << ", " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace wootz
