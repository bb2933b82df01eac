// How libwootz behaves in a server: many callers on one model, with changing shapes and some bad
// inputs. Prints one JSON object, and fails if any call went wrong.
//
// Usage: server MODEL.wootz [CALLS [IDLE_SECONDS]]
//
// The model has no state, and the shapes of its outputs follow from those of its inputs. A right
// answer has the very bits that a single thread gave beforehand.
#include <sched.h>
#include <unistd.h>
#include <wootz/wootz.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <fstream>
#include <latch>
#include <memory>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Model = std::unique_ptr<wootz_model, decltype(&wootz_model_free)>;

/// The loads take turns, since a shared host's speed drifts.
constexpr int kRounds = 10;
constexpr int kManyCallers = 16;
constexpr int kRequestKinds = 32;
constexpr int64_t kLargestSize = 32;
constexpr int kCallsPerBadInput = 50;

void check(wootz_status status) {
  if (status != WOOTZ_OK) throw std::runtime_error(wootz_last_error());
}

Model load(const char* path, int64_t threads) {
  const wootz_options options{.struct_size = sizeof(wootz_options), .threads = threads};
  wootz_model* model = nullptr;
  check(wootz_model_load(path, &options, &model));
  return {model, wootz_model_free};
}

struct Tensor {
  wootz_dtype dtype;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;

  void allocate() {
    size_t size = dtype.bits / 8;
    for (const int64_t extent : shape) size *= extent;
    bytes.resize(size);
  }
  wootz_tensor view() {
    return {bytes.data(), {WOOTZ_CPU, 0}, static_cast<int32_t>(shape.size()), dtype, shape.data()};
  }
};

std::vector<wootz_tensor> views_of(std::vector<Tensor>& tensors) {
  std::vector<wootz_tensor> views;
  views.reserve(tensors.size());
  for (Tensor& tensor : tensors) views.push_back(tensor.view());
  return views;
}

/// float32 is random, and every other dtype has ones in its lowest bit.
void fill(Tensor& tensor, std::mt19937& random) {
  const bool is_float = tensor.dtype.code == WOOTZ_FLOAT && tensor.dtype.bits == 32;
  for (size_t at = 0; at < tensor.bytes.size(); at += tensor.dtype.bits / 8) {
    const float value = std::uniform_real_distribution<float>(-1, 1)(random);
    if (is_float) {
      std::memcpy(&tensor.bytes[at], &value, sizeof(value));
    } else {
      tensor.bytes[at] = std::byte{1};
    }
  }
}

struct Request {
  /// Axes that vary get a size by their position, so that the inputs agree with each other.
  Request(const wootz_model* model, unsigned seed) {
    std::mt19937 random(seed);
    std::array<int64_t, 64> sizes;
    for (int64_t& size : sizes) size = 1 + static_cast<int64_t>(random() % kLargestSize);
    wootz_tensor_info info{.struct_size = sizeof(info)};
    for (size_t i = 0; i < wootz_model_input_count(model); ++i) {
      check(wootz_model_input_info(model, i, &info));
      Tensor& input = inputs.emplace_back(Tensor{info.dtype});
      for (int d = 0; d < info.ndim; ++d) {
        input.shape.push_back(std::clamp(sizes[d], info.min_shape[d], info.max_shape[d]));
      }
      input.allocate();
      fill(input, random);
    }
    for (size_t i = 0; i < wootz_model_output_count(model); ++i) {
      check(wootz_model_output_info(model, i, &info));
      answers.push_back({info.dtype, std::vector<int64_t>(info.ndim)});
    }
    input_views = views_of(inputs);
    std::vector<wootz_tensor> outputs = views_of(answers);
    check(wootz_model_output_shapes(model, input_views.data(), inputs.size(), outputs.data(),
                                    outputs.size()));
    for (Tensor& answer : answers) answer.allocate();
    outputs = views_of(answers);
    check(
        wootz_model_run(model, input_views.data(), inputs.size(), outputs.data(), outputs.size()));
  }

  std::vector<Tensor> inputs;
  std::vector<wootz_tensor> input_views;
  std::vector<Tensor> answers;
};

/// One thread's calls. Its own memory does not grow after it is made.
class Caller {
 public:
  Caller(const wootz_model* model, std::vector<Request>& requests)
      : model_(model), requests_(requests), memory_(requests[0].answers.size()) {
    for (const Request& request : requests) {
      for (size_t i = 0; i < memory_.size(); ++i) {
        memory_[i].resize(std::max(memory_[i].size(), request.answers[i].bytes.size()));
      }
    }
  }

  /// Whether call `number` got the right answer or, if its input was bad, was refused.
  bool call(int64_t number) {
    Request& request = requests_[number % std::ssize(requests_)];
    inputs_ = request.input_views;
    outputs_.clear();
    for (size_t i = 0; i < memory_.size(); ++i) {
      outputs_.emplace_back(request.answers[i].view()).data = memory_[i].data();
    }
    const bool is_bad = number % kCallsPerBadInput == kCallsPerBadInput - 1;
    if (is_bad) spoil(number / kCallsPerBadInput);
    const wootz_status status =
        wootz_model_run(model_, inputs_.data(), inputs_.size(), outputs_.data(), outputs_.size());
    if (is_bad) return status == WOOTZ_ERROR_VALUE || status == WOOTZ_ERROR_TYPE;
    for (size_t i = 0; i < memory_.size(); ++i) {
      const std::vector<std::byte>& answer = request.answers[i].bytes;
      if (std::memcmp(answer.data(), memory_[i].data(), answer.size()) != 0) return false;
    }
    return status == WOOTZ_OK;
  }

 private:
  void spoil(int64_t way) {
    switch (way % 4) {
      case 0: inputs_.at(0).dtype = {WOOTZ_UINT, 16, 1}; break;
      case 1: inputs_.at(0).ndim -= 1; break;
      case 2: inputs_.at(0).data = nullptr; break;
      default: outputs_.back().ndim -= 1;  // which shows only once the run is under way
    }
  }

  const wootz_model* model_;
  std::vector<Request>& requests_;
  std::vector<std::vector<std::byte>> memory_;
  std::vector<wootz_tensor> inputs_;
  std::vector<wootz_tensor> outputs_;
};

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

struct Load {
  int callers = 0;
  int64_t threads = 0;  // for one call; 0 is the default
  int64_t calls = 0;
  double seconds = 0;
  int64_t wrong = 0;
  /// At the last call of each round.
  std::vector<int64_t> resident_bytes;

  double calls_per_second() const { return static_cast<double>(calls) / seconds; }
};

void serve(const wootz_model* model, std::vector<Request>& requests, int64_t calls, Load& load) {
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> wrong = 0;
  std::latch ready(load.callers + 1);
  std::vector<std::jthread> threads;
  while (std::ssize(threads) < load.callers) {
    threads.emplace_back([&] {
      Caller caller(model, requests);
      ready.arrive_and_wait();
      for (int64_t number = next++; number < calls; number = next++) {
        if (number == calls - 1) load.resident_bytes.push_back(resident_bytes());
        if (!caller.call(number)) ++wrong;
      }
    });
  }
  const Clock::time_point start = Clock::now();
  ready.arrive_and_wait();
  threads.clear();
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  load.calls += calls;
  load.seconds += elapsed.count();
  load.wrong += wrong;
}

/// From the moment that the last call returned.
double idle_share_of_a_core(double seconds) {
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / seconds;
}

int core_count() {
  cpu_set_t allowed{};
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

bool measure(const char* path, int64_t calls, double idle_seconds) {
  const Model single = load(path, 1);
  const Model usual = load(path, 0);
  std::vector<Request> requests;
  requests.reserve(kRequestKinds);
  for (unsigned seed = 0; seed < kRequestKinds; ++seed) requests.emplace_back(single.get(), seed);

  // A caller for each core, each working alone, shares nothing and is the one to beat.
  std::vector<Load> loads{{kManyCallers, 0}, {core_count(), 1}};
  for (const int callers : std::set<int, std::greater<>>{8, 4, 2, 1, core_count()}) {
    if (callers != kManyCallers) loads.push_back({callers, 0});
  }
  for (int round = 0; round < kRounds; ++round) {
    for (Load& load : loads) {
      serve(load.threads == 1 ? single.get() : usual.get(), requests,
            std::max<int64_t>(calls / kRounds, 1), load);
    }
  }
  int64_t wrong = 0;
  std::printf("{\"calls\": %ld, \"loads\": [", loads.front().calls);
  for (const Load& load : loads) {
    wrong += load.wrong;
    std::printf("%s\n  {\"callers\": %d, \"threads\": %ld, \"calls_per_second\": %.1f}",
                &load == loads.data() ? "" : ",", load.callers, load.threads,
                load.calls_per_second());
  }
  const double idle = idle_share_of_a_core(idle_seconds);
  const Load& many = loads.front();
  const Load best = std::ranges::max(loads, {}, &Load::calls_per_second);
  std::printf(
      "],\n \"callers\": %d, \"share_of_best\": %.3f, \"wrong\": %ld,\n \"resident_bytes\": %ld, "
      "\"growth_bytes\": %ld, \"idle_core_percent\": %.3f}\n",
      many.callers, many.calls_per_second() / best.calls_per_second(), wrong,
      many.resident_bytes.back(), many.resident_bytes.back() - many.resident_bytes[kRounds / 5],
      100 * idle);
  return wrong == 0;
}

}  // namespace

int main(int count, char** arguments) {
  try {
    if (count < 2) throw std::runtime_error("usage: server MODEL.wootz [CALLS [IDLE_SECONDS]]");
    const int64_t calls = count > 2 ? std::stol(arguments[2]) : 100'000;
    return measure(arguments[1], calls, count > 3 ? std::stod(arguments[3]) : 2) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
