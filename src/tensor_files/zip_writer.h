#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "os/atomic_file.h"

namespace wootz {

/// Writes a ZIP64 archive from front to back. Entries are stored, not compressed, and start on
/// multiples of 64 bytes so that they can be mapped. The same entries give the same bytes.
class ZipWriter {
 public:
  explicit ZipWriter(AtomicFile& file) : file_(file) {}

  /// The entry's contents are the parts, one after another.
  void add(const std::string& name, std::initializer_list<std::span<const std::byte>> parts);
  void finish();

 private:
  AtomicFile& file_;
  std::string directory_;
  uint64_t entry_count_ = 0;
};

}  // namespace wootz
