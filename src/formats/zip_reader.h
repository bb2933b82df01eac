// Reads a zip archive that lies in memory, such as a mapped `.pt2` or `.npz` file.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/buffer.h"

namespace wootz {

/// A damaged archive raises a Value error. One reader serves one thread.
class ZipReader {
 public:
  /// `archive` is a contiguous tensor of bytes; `name` is what errors call it.
  ZipReader(Buffer archive, std::string name);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;
  ~ZipReader();

  /// Whether the bytes begin as a zip archive does. A truncated one still does.
  static bool has_magic(const Buffer& bytes);

  /// In the order of the archive.
  const std::vector<std::string>& entries() const { return entries_; }
  bool contains(std::string_view entry) const { return positions_.contains(entry); }

  /// The entry as a uint8 vector. A stored entry is a view of the archive, at any alignment, whose
  /// pages are not touched. A compressed one is inflated and checked against its CRC.
  Buffer read(std::string_view entry);

 private:
  struct Cursor;
  struct Position {
    uint64_t offset = 0;  // in the central directory
    uint64_t number = 0;
  };

  [[noreturn]] void fail_damaged(std::string_view detail) const;

  std::string name_;
  std::unique_ptr<Cursor> cursor_;
  std::vector<std::string> entries_;
  std::map<std::string, Position, std::less<>> positions_;
};

/// The contents of a contiguous tensor of bytes, valid for as long as its storage is.
std::string_view as_text(const Buffer& bytes);

}  // namespace wootz
