// Counter-based random numbers: a value depends on the seed and its position, and on nothing else.
#pragma once

#include <array>
#include <cstdint>

#include "device/buffer.h"
#include "os/fork.h"

namespace wootz {

/// Philox4x32 with 10 rounds.
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, uint64_t key);

struct GeneratorState {
  uint64_t seed = 0;
  uint64_t offset = 0;  // the next counter

  bool operator==(const GeneratorState&) const = default;
};

/// Hands out counters. Any thread may use it.
class Generator {
 public:
  /// It starts with a seed from the OS.
  Generator() { seed_randomly(); }

  void seed_randomly();
  GeneratorState state() const;
  void set_state(GeneratorState state);
  /// The state before `count` counters were taken.
  GeneratorState take(uint64_t count);

 private:
  mutable ForkSafeMutex mutex_;
  GeneratorState state_;
};

enum class Distribution : uint8_t { Uniform, Normal };

/// Draws from the device's generator: uniformly from [0, 1), or with mean 0 and variance 1. The
/// same state gives the same values on every device.
Buffer random_buffer(Distribution distribution, DType dtype, Sizes shape, const Device& device);

}  // namespace wootz
