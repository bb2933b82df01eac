// Reads a zip archive that lies in memory, such as a mapped `.pt2` or `.npz` file.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "device/buffer.h"

namespace wootz {

/// A damaged archive raises a Value error.
class ZipReader {
 public:
  /// `archive` is a contiguous tensor of bytes; `name` is what errors call it.
  ZipReader(Buffer archive, std::string name);

  /// Whether the bytes begin as a zip archive does. A truncated one still does.
  static bool has_magic(const Buffer& bytes);

  /// In the order of the archive. Of entries with the same name, only the last counts. Folders,
  /// and the files that macOS adds to what it zips, are left out.
  const std::vector<std::string>& entries() const { return entries_; }
  bool contains(std::string_view entry) const { return by_name_.contains(entry); }
  /// How many bytes `read` would give. Nothing is inflated.
  uint64_t size(std::string_view entry) const { return find(entry).size; }

  /// The entry as a uint8 vector. A stored entry is a view of the archive, at any alignment, whose
  /// pages are not touched. A compressed one is inflated and checked against its CRC.
  Buffer read(std::string_view entry) const;
  /// Checks each stored entry against its CRC. One whose CRC is 0 was saved without, and passes.
  void verify_stored_entries(int threads) const;

 private:
  struct Entry {
    bool encrypted = false;
    uint16_t method = 0;
    uint32_t checksum = 0;
    uint64_t stored_size = 0;
    uint64_t size = 0;
    uint64_t header_offset = 0;
  };

  const Entry& find(std::string_view entry) const;
  void require_checksum(std::string_view entry, uint32_t actual) const;
  /// Takes the first header of what is left of the directory, and returns its length.
  uint64_t add_entry(std::string_view header);
  std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size) const;
  template <class Integer>
  Integer field(std::string_view bytes, uint64_t offset) const;
  [[noreturn]] void fail_damaged(std::string_view detail) const;

  Buffer archive_;
  std::string name_;
  std::vector<std::string> entries_;
  std::map<std::string, Entry, std::less<>> by_name_;
};

/// The contents of a contiguous tensor of bytes, valid for as long as its storage is.
std::string_view as_text(const Buffer& bytes);

}  // namespace wootz
