#pragma once

#include <chrono>
#include <string>
#include <thread>

namespace wootz::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// While it lives, tells stderr what is going on: after two seconds, and then every ten.
class Progress {
 public:
  explicit Progress(std::string activity);

 private:
  std::jthread reporter_;
};

template <class Work>
auto with_progress(std::string activity, Work work) {
  const Progress progress(std::move(activity));
  return work();
}

}  // namespace wootz::cli
