#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "device/buffer.h"

namespace wootz {

/// A hash that is long enough to stand for what it was made from.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;
  auto operator<=>(const Digest&) const = default;
};

Digest digest_of(std::string_view text);
/// Of the bytes of a contiguous tensor in host memory. A mapped file's pages go as they are read.
Digest digest_of_contents(const Buffer& tensor, int threads);
std::string to_string(const Digest& digest);

}  // namespace wootz
