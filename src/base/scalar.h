#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <string>

#include "base/format.h"

namespace wootz {

/// A number known at compile time: a 64-bit integer (bool counts as one) or a double.
class Scalar {
 public:
  Scalar() = default;
  template <std::integral T>
  Scalar(T value) : bits_(static_cast<int64_t>(value)) {}
  Scalar(double value) : bits_(std::bit_cast<int64_t>(value)), is_double_(true) {}

  bool is_double() const { return is_double_; }
  double as_double() const {
    return is_double_ ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
  }
  /// A double is truncated. NaN and values out of range give the lowest integer, as x86 does.
  int64_t as_int() const {
    if (!is_double_) return bits_;
    const double value = as_double();
    return value >= -0x1p63 && value < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN;
  }
  uint64_t bits() const { return static_cast<uint64_t>(bits_); }

  /// Identity of representation: NaN equals itself, and the two zeros differ.
  bool operator==(const Scalar&) const = default;

 private:
  int64_t bits_ = 0;
  bool is_double_ = false;
};

template <std::same_as<Scalar> T>
std::string to_string(const T& scalar) {
  return scalar.is_double() ? format("{}", scalar.as_double()) : format("{}", scalar.as_int());
}

}  // namespace wootz
