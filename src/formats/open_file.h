#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/buffer.h"

namespace wootz {

/// A regular file that is open. Removing or renaming it does not change what is read.
class OpenFile {
 public:
  explicit OpenFile(std::string path, bool writable = false);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  /// When it was opened.
  int64_t size() const { return size_; }

  /// Enough of the first bytes to tell its format.
  std::vector<std::byte> start() const;
  /// A copy of all of it, as uint8.
  Buffer read(int threads) const;
  /// Throws if it has been written to since it was opened.
  void require_unchanged() const;

 private:
  void read_into(std::span<std::byte> bytes, int64_t offset) const;

  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
  timespec modified_{};
};

/// Gives a part of a file its room on the disk, and extends the file to cover it. Without that, a
/// write through a mapping raises SIGBUS if the disk is full.
void reserve_disk_space(int descriptor, int64_t offset, int64_t bytes, const std::string& path);

/// Refuses to copy more out of `path` than memory holds, which would get the process killed.
void require_memory_for(int64_t bytes, const std::string& path);

/// Whether a file's name ends in `suffix`, which is in lower case, in any case.
bool has_suffix(std::string_view name, std::string_view suffix);

}  // namespace wootz
