// Files as Buffers. A mapping lives as long as any view of it, and costs nothing until it is read.
// It follows changes to the file, and raises SIGBUS past the end of one that was truncated: see
// `read_file` and `BorrowedFile` for what does not.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "device/buffer.h"
#include "os/open_file.h"

namespace wootz {

enum class MapMode : uint8_t {
  ReadOnly,
  /// Read-only to Wootz. A library that ignores the flag, as PyTorch does, writes to private copies
  /// of the pages instead of crashing.
  LenientReadOnly,
  CopyOnWrite,  // writes stay in this process
  ReadWrite,    // writes reach the file, which grows if it is too short
  Create,       // the same, over a new file of zeros
};

/// A copy of the whole file, as uint8.
Buffer read_file(const OpenFile& file, int threads = 1);

/// The whole file as uint8. `Buffer::release_pages` works unless the mode allows private pages.
Buffer map_file(const OpenFile& file, MapMode mode = MapMode::ReadOnly);

/// A contiguous tensor that starts `offset` bytes into the file. Without a shape, it is a vector
/// that reaches the end of the file. If writes reach the file, they have their room on the disk.
Buffer map_tensor(const std::string& path, DType dtype, std::optional<Sizes> shape, MapMode mode,
                  int64_t offset);

}  // namespace wootz
