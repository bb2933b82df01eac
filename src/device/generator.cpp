#include "device/generator.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <utility>

#include "base/convert.h"
#include "base/error.h"
#include "device/stream.h"
#include "os/host_info.h"
#include "parallel/thread_pool.h"

namespace wootz {
namespace {

int significant_bits(DType dtype) {
  switch (dtype) {
    case DType::BFloat16: return 8;
    case DType::Float16: return 11;
    case DType::Float32: return 24;
    case DType::Float64: return 53;
    default:
      fail(ErrorKind::Type, "random values are bfloat16, float16, float32 or float64, not {}",
           dtype);
  }
}

/// The two values that one counter gives. A uniform one has no more bits than its dtype, so that it
/// cannot round up to 1.
std::array<double, 2> draw_pair(Distribution distribution, int bits, uint64_t seed,
                                uint64_t counter) {
  const std::array<uint32_t, 4> words =
      philox({static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), 0, 0}, seed);
  const auto fraction = [&](int first, int count) {
    const uint64_t wide = uint64_t{words[first]} << 32 | words[first + 1];
    return static_cast<double>(wide >> (64 - count) << (53 - count)) * 0x1p-53;
  };
  if (distribution == Distribution::Uniform) return {fraction(0, bits), fraction(2, bits)};
  // The Box-Muller transform.
  const double radius = std::sqrt(-2 * std::log(1 - fraction(0, 53)));
  const double angle = 2 * std::numbers::pi * fraction(2, 53);
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

void fill(const Buffer& buffer, Distribution distribution, GeneratorState state, int threads) {
  constexpr int64_t kChunk = 512;
  const int64_t count = buffer.num_elements();
  const int bits = significant_bits(buffer.dtype());
  const auto fill_chunks = [&](int64_t begin, int64_t end, int /*thread*/) {
    std::array<double, kChunk> values;
    for (int64_t start = begin * kChunk; start < end * kChunk; start += kChunk) {
      const int64_t size = std::min(kChunk, count - start);
      for (int64_t i = 0; i < size; i += 2) {
        std::ranges::copy(draw_pair(distribution, bits, state.seed, state.offset + (start + i) / 2),
                          &values[i]);
      }
      convert_elements(buffer.data() + start * size_in_bytes(buffer.dtype()), buffer.dtype(),
                       std::as_bytes(std::span(values)).data(), DType::Float64, size);
    }
  };
  ThreadTeam(threads).run((count + kChunk - 1) / kChunk, 16, fill_chunks);
}

}  // namespace

std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, uint64_t key) {
  auto low_key = static_cast<uint32_t>(key);
  auto high_key = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {
        static_cast<uint32_t>(second >> 32) ^ counter[1] ^ low_key, static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ counter[3] ^ high_key, static_cast<uint32_t>(first)};
    low_key += 0x9E3779B9;
    high_key += 0xBB67AE85;
  }
  return counter;
}

void Generator::seed_randomly() {
  std::random_device entropy;
  set_state({uint64_t{entropy()} << 32 | entropy(), 0});
}

GeneratorState Generator::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

void Generator::set_state(GeneratorState state) {
  const std::lock_guard lock(mutex_);
  state_ = state;
}

GeneratorState Generator::take(uint64_t count) {
  const std::lock_guard lock(mutex_);
  return std::exchange(state_, {state_.seed, state_.offset + count});
}

Buffer random_buffer(Distribution distribution, DType dtype, Sizes shape, const Device& device) {
  significant_bits(dtype);
  device.require_usable();
  const Buffer values(dtype, std::move(shape));
  const GeneratorState state = device.generator().take((values.num_elements() + 1) / 2);
  Stream::current(device).submit(
      {.uses = {{values.storage(), Access::Write}},
       .run = [=, threads = default_thread_count()](
                  Queue* /*queue*/) { fill(values, distribution, state, threads); },
       .name = distribution == Distribution::Uniform ? "rand" : "randn",
       .bytes = values.size_in_bytes()});
  return values.to(device);
}

}  // namespace wootz
