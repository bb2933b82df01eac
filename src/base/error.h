// The one exception type that the library throws. It never aborts.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "base/format.h"

namespace wootz {

/// Each kind stands for the Python built-in of the same name. `Internal` is a fault of Wootz, and
/// `LinAlg` is a `Value` that a factorisation cannot take, such as a singular matrix.
enum class ErrorKind : uint8_t {
  Value,
  Type,
  Index,
  Memory,
  OS,
  NotImplemented,
  ZeroDivision,
  Runtime,
  Internal,
  LinAlg,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, Pattern<Args...> pattern, const Args&... args) {
  throw Error(kind, wootz::format<Args...>(pattern, args...));
}

[[noreturn]] void fail_invariant(const char* condition, const char* file, int line);

}  // namespace wootz

/// Guards an invariant of Wootz itself. Bad input gets `fail` and a message of its own.
#define WOOTZ_ASSERT(condition) \
  ((condition) ? void() : ::wootz::fail_invariant(#condition, __FILE_NAME__, __LINE__))
