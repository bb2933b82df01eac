#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "device/buffer.h"

namespace wootz {

/// XXH3, 64 bits. Saved files hold it.
uint64_t checksum_of(std::span<const std::byte> bytes);

/// The distinct contents among some contiguous tensors in host memory, whatever their types.
class BlobPool {
 public:
  struct Blob {
    Buffer tensor;  // the first that had these contents
    uint64_t checksum = 0;
  };

  /// The position in `blobs` of the tensor's contents, which are added if they are new.
  size_t add(const Buffer& tensor);
  const std::vector<Blob>& blobs() const { return blobs_; }

 private:
  struct Seen {
    Buffer tensor;  // keeps its address from being used again
    size_t position = 0;
  };

  std::optional<size_t> position_of(const Buffer& tensor, uint64_t checksum) const;

  std::vector<Blob> blobs_;
  std::multimap<uint64_t, size_t> by_checksum_;
  /// Spares reading a tensor again for each target that has it.
  std::map<std::pair<const std::byte*, int64_t>, Seen> by_address_;
};

}  // namespace wootz
