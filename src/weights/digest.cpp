#include "weights/digest.h"

#include <algorithm>
#include <span>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/format.h"
#include "os/interrupt.h"
#include "parallel/parallel.h"

namespace wootz {
namespace {

Digest digest_of_bytes(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

}  // namespace

Digest digest_of(std::string_view text) { return digest_of_bytes(std::as_bytes(std::span(text))); }

Digest digest_of_contents(const Buffer& tensor, int threads) {
  constexpr int64_t kPieceBytes = int64_t{4} << 20;
  const int64_t size = tensor.size_in_bytes();
  const Buffer bytes = tensor.reinterpret(0, DType::UInt8, {size});
  std::vector<Digest> pieces((size + kPieceBytes - 1) / kPieceBytes);
  parallel_for(std::ssize(pieces), threads, [&](int64_t i) {
    check_interrupt();
    const int64_t start = i * kPieceBytes;
    const Buffer piece = bytes.slice(0, start, std::min(kPieceBytes, size - start));
    pieces[i] = digest_of_bytes(piece.bytes());
    piece.release_pages();
  });
  return digest_of_bytes(std::as_bytes(std::span(pieces)));
}

std::string to_string(const Digest& digest) {
  return format("{:016x}{:016x}", digest.high, digest.low);
}

}  // namespace wootz
