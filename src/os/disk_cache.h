// Compiled code kept between processes. The cache only ever saves time: when it cannot be read or
// written, compilation goes on without it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace wootz {

/// WOOTZ_CACHE_DIR, or else the user's folder for caches. Empty for no cache.
std::filesystem::path default_cache_directory();

class DiskCache {
 public:
  static constexpr int64_t kDefaultCapacity = int64_t{512} << 20;

  /// With an empty path the cache holds nothing.
  explicit DiskCache(std::filesystem::path directory, int64_t capacity = kDefaultCapacity);

  /// `key` is any text that determines the entry; the build of Wootz is added to it. A damaged
  /// entry counts as missing. Both calls are safe from many threads and processes at once.
  std::optional<std::vector<std::byte>> find(std::string_view key) const;
  void store(std::string_view key, std::span<const std::byte> contents) const;
  /// Removes the least recently used entries until the rest fit the capacity.
  void trim() const;

 private:
  std::filesystem::path directory_;
  int64_t capacity_;
};

}  // namespace wootz
