#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace wootz {

/// A regular file that is open. Removing or renaming it does not change what is read.
class OpenFile {
 public:
  explicit OpenFile(std::string path, bool writable = false);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  const std::string& path() const { return path_; }
  /// When it was opened.
  int64_t size() const { return size_; }

  /// Enough of the first bytes to tell its format.
  std::vector<std::byte> start() const;
  void read_into(std::span<std::byte> bytes, int64_t offset) const;
  /// A part that is not empty. Writes to a private mapping never reach the file.
  std::shared_ptr<std::byte> map(int64_t offset, int64_t bytes, bool writable,
                                 bool is_private) const;
  /// For writes through a mapping, each of which takes room for its whole page. If the disk has
  /// none, the file keeps its size.
  void make_room(int64_t offset, int64_t bytes) const;
  /// Throws if it has been written to since it was opened.
  void require_unchanged() const;

 private:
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

/// Another path to `folder`, with no spaces or quotes, for as long as the result lives. Null if it
/// cannot be opened.
std::shared_ptr<const std::string> plain_path_of_folder(const std::string& folder);

/// Whether a file's name ends in `suffix`, which is in lower case, in any case.
bool has_suffix(std::string_view name, std::string_view suffix);

}  // namespace wootz
