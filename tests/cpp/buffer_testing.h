// Helpers for tests that handle Buffers.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <numeric>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "device/buffer.h"
#include "device/device.h"

namespace wootz {

using Integers = std::vector<int64_t>;

inline Buffer integer_buffer(const Integers& values) {
  Buffer buffer(DType::Int64, {std::ssize(values)});
  if (!values.empty()) std::memcpy(buffer.data(), values.data(), buffer.size_in_bytes());
  return buffer;
}

/// 0, 1, 2 and so on, as int64.
inline Buffer counting(const Sizes& shape) {
  Buffer buffer(DType::Int64, shape);
  auto* values = reinterpret_cast<int64_t*>(buffer.data());
  std::iota(values, values + buffer.num_elements(), 0);
  return buffer;
}

/// The elements of an int64 Buffer on any device, in row-major order.
inline Integers integers_of(const Buffer& buffer) {
  const Buffer dense(DType::Int64, buffer.shape());
  dense.inplace_copy_from(buffer);
  dense.synchronize();
  const auto* values = reinterpret_cast<const int64_t*>(dense.data());
  return {values, values + dense.num_elements()};
}

inline testing::AssertionResult raises(ErrorKind kind, std::string_view text,
                                       const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string_view(error.what()).find(text) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "raised kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "raised nothing";
}

/// ThreadSanitizer cannot follow threads that a forked child starts.
#if defined(__has_feature)
inline constexpr bool kCanForkWithThreads = !__has_feature(thread_sanitizer);
#else
inline constexpr bool kCanForkWithThreads = true;
#endif

inline bool holds_in_forked_child(const std::function<bool()>& condition) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    try {
      _exit(condition() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

}  // namespace wootz
