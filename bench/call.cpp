// Prints the nanoseconds that a call from C takes: `call MODEL.wootz`. The model has one input and
// one output, of fixed shapes.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <vector>
#include <wootz/wootz.hpp>

namespace {

constexpr int kRounds = 21;
constexpr int kCalls = 100'000;

double median_nanoseconds(const char* path) {
  const wootz::Model model(path);
  const wootz::TensorInfo info = model.inputs().at(0);
  const wootz::Buffer input(info.dtype, info.shape);
  std::fill_n(input.data<float>(), input.num_elements(), 1.0F);
  const wootz::Buffer output = model(input).at(0);
  const wootz_tensor given = input.tensor();
  const wootz_tensor wanted = output.tensor();
  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) model.run(&given, 1, &wanted, 1);
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    times.push_back(took.count() / kCalls);
  }
  std::ranges::sort(times);
  return times[kRounds / 2];
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: call MODEL.wootz\n", stderr);
    return 2;
  }
  try {
    std::printf("%.1f\n", median_nanoseconds(argv[1]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "call: %s\n", error.what());
    return 1;
  }
}
