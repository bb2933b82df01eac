// `machine THREADS` prints, as JSON, the float32 multiply-add peak and the read bandwidth of DRAM.
// It uses nothing of Wootz, since it is the yardstick.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

constexpr int kChains = 12;  // independent sums: more than the latency times the number of ports
constexpr int64_t kSteps = 10'000'000;
constexpr size_t kStreamBytes = size_t{512} << 20;  // far more than any cache holds
constexpr size_t kHugePage = size_t{2} << 20;
constexpr int kAttempts = 5;

using Float4 = float __attribute__((vector_size(16)));
using Float8 = float __attribute__((vector_size(32)));
using Float16 = float __attribute__((vector_size(64)));

/// Values that the compiler can neither predict nor drop.
volatile float opaque_factor = 0.5F;
thread_local volatile float sink = 0;

template <class Vector>
[[gnu::always_inline]] inline void multiply_add() {
  const Vector factor = Vector{} + opaque_factor;
  Vector sums[kChains];
  for (Vector& sum : sums) sum = Vector{} + opaque_factor;
  for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll kChains
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  Vector total{};
  for (const Vector& sum : sums) total += sum;
  for (size_t lane = 0; lane < sizeof(Vector) / sizeof(float); ++lane) sink = total[lane];
}

[[gnu::target("avx512f")]] void multiply_add_avx512() { multiply_add<Float16>(); }
[[gnu::target("avx2,fma")]] void multiply_add_avx2() { multiply_add<Float8>(); }
void multiply_add_sse2() { multiply_add<Float4>(); }

/// One load for each cache line fetches all of it. Several streams keep more fetches in flight.
template <int Streams>
void read_memory(const float* data, size_t count) {
  constexpr size_t kLine = 64 / sizeof(float);
  // Streams that lie a power of two apart would compete for the same sets of the caches.
  const size_t length = count / Streams - 37 * kLine;
  float sums[Streams] = {};
  for (size_t i = 0; i < length; i += kLine) {
    for (int stream = 0; stream < Streams; ++stream) sums[stream] += data[stream * length + i];
  }
  for (const float sum : sums) sink = sum;
}

/// The best of several attempts at running `work(thread)` on all threads at once.
template <class Work>
double best_seconds(int threads, Work work) {
  double best = 1e9;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    for (int thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
    for (std::thread& thread : running) thread.join();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::min(best, elapsed.count());
  }
  return best;
}

double gigaflops(int threads) {
  const int lanes = __builtin_cpu_supports("avx512f")                                 ? 16
                    : __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 8
                                                                                      : 4;
  const auto kernel = lanes == 16  ? multiply_add_avx512
                      : lanes == 8 ? multiply_add_avx2
                                   : multiply_add_sse2;
  return 2e-9 * lanes * kChains * kSteps * threads / best_seconds(threads, [&](int) { kernel(); });
}

/// On huge pages, as a model's weights are, and with whichever number of streams suits the CPU.
double gigabytes_per_second(int threads) {
  auto* const data = static_cast<float*>(std::aligned_alloc(kHugePage, kStreamBytes));
  madvise(data, kStreamBytes, MADV_HUGEPAGE);
  std::fill_n(data, kStreamBytes / sizeof(float), 1.0F);
  const size_t share = kStreamBytes / sizeof(float) / threads;
  double seconds = 1e9;
  for (const auto read : {read_memory<1>, read_memory<2>, read_memory<4>, read_memory<8>}) {
    const auto read_share = [&](int thread) { read(data + thread * share, share); };
    seconds = std::min(seconds, best_seconds(threads, read_share));
  }
  std::free(data);
  return 1e-9 * kStreamBytes / seconds;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc == 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1) {
    std::fputs("usage: machine THREADS\n", stderr);
    return 2;
  }
  std::printf("{\"gigaflops\": %.1f, \"gigabytes_per_second\": %.1f}\n", gigaflops(threads),
              gigabytes_per_second(threads));
}
