#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace wootz {

/// Writes a file that appears whole at `commit`, or not at all. Until then a file already at the
/// path is untouched, whatever happens to this process, and mappings of it stay valid afterwards.
/// A path that is a device or a pipe is written directly.
class AtomicFile {
 public:
  /// Whether the contents reach the disk first, and so survive a loss of power.
  enum class Flush : uint8_t { No, Yes };

  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Leaves a hole where the file system can.
  void write_zeros(int64_t count);
  /// Zeros that have their room on the disk, so that a mapping can write to them.
  void reserve_zeros(int64_t count);
  /// The bytes written so far.
  int64_t size() const { return size_; }
  void commit(Flush flush = Flush::Yes);

 private:
  std::string path_;       // as the caller gave it
  std::string target_;     // with links resolved; empty if writing directly
  std::string temporary_;  // empty while the file has no name
  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace wootz
