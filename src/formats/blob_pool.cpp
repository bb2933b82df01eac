#include "formats/blob_pool.h"

#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "os/interrupt.h"

namespace wootz {

uint64_t checksum_of(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

size_t BlobPool::add(const Buffer& tensor) {
  const std::pair<const std::byte*, int64_t> address(tensor.data(), tensor.size_in_bytes());
  if (const auto seen = by_address_.find(address); seen != by_address_.end()) {
    return seen->second.position;
  }
  check_interrupt();
  const uint64_t checksum = checksum_of(tensor.bytes());
  const size_t position = position_of(tensor, checksum).value_or(blobs_.size());
  if (position == blobs_.size()) {
    blobs_.push_back({tensor, checksum});
    by_checksum_.emplace(checksum, position);
  }
  by_address_.emplace(address, Seen{tensor, position});
  return position;
}

std::optional<size_t> BlobPool::position_of(const Buffer& tensor, uint64_t checksum) const {
  const std::span<const std::byte> bytes = tensor.bytes();
  for (auto [entry, end] = by_checksum_.equal_range(checksum); entry != end; ++entry) {
    const std::span<const std::byte> known = blobs_[entry->second].tensor.bytes();
    if (known.size() != bytes.size()) continue;
    if (bytes.empty() || std::memcmp(known.data(), bytes.data(), bytes.size()) == 0) {
      return entry->second;
    }
  }
  return std::nullopt;
}

}  // namespace wootz
