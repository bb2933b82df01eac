#include "formats/mapped_file.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "device/storage.h"
#include "os/atomic_file.h"
#include "os/host_info.h"
#include "os/interrupt.h"
#include "parallel/parallel.h"

namespace wootz {
namespace {

std::shared_ptr<Storage> map_range(const OpenFile& file, MapMode mode, int64_t offset,
                                   int64_t bytes) {
  const bool is_private = mode == MapMode::CopyOnWrite || mode == MapMode::LenientReadOnly;
  Storage::Foreign foreign{
      .bytes = bytes,
      .read_only = mode == MapMode::ReadOnly || mode == MapMode::LenientReadOnly,
      .mirrors_file = !is_private};
  if (bytes > 0) {
    const std::shared_ptr<std::byte> mapping =
        file.map(offset, bytes, /*writable=*/mode != MapMode::ReadOnly, is_private);
    foreign.owner = mapping;
    foreign.memory.host = mapping.get();
    foreign.memory.handle = foreign.memory.host;
  }
  return std::make_shared<Storage>(std::move(foreign));
}

/// Whole huge pages, so that no two threads fault in the same one.
constexpr int64_t kPieceBytes = int64_t{8} << 20;

}  // namespace

Buffer read_file(const OpenFile& file, int threads) {
  require_memory_for(file.size(), file.path());
  Buffer contents(DType::UInt8, {file.size()});
  parallel_for((file.size() + kPieceBytes - 1) / kPieceBytes, threads, [&](int64_t piece) {
    check_interrupt();
    const int64_t offset = piece * kPieceBytes;
    file.read_into(contents.bytes().subspan(offset, std::min(kPieceBytes, file.size() - offset)),
                   offset);
  });
  file.require_unchanged();
  return contents;
}

Buffer map_file(const OpenFile& file, MapMode mode) {
  return {map_range(file, mode, 0, file.size()), 0, DType::UInt8, {file.size()}, {1}};
}

Buffer map_tensor(const std::string& path, DType dtype, std::optional<Sizes> shape, MapMode mode,
                  int64_t offset) {
  if (offset < 0 || offset > INT64_MAX / 16) {
    fail(ErrorKind::Value, "cannot map '{}' at offset {}", path, offset);
  }
  int64_t bytes = shape ? checked_size_in_bytes(dtype, *shape) : 0;
  if (mode == MapMode::Create) {
    if (!shape) fail(ErrorKind::Value, "a shape is needed to create '{}'", path);
    // Replacing the file, instead of truncating it, leaves earlier mappings of it readable.
    AtomicFile created(path);
    const int64_t lead = offset % page_bytes();
    created.write_zeros(offset - lead);
    created.reserve_zeros(lead + bytes);
    created.commit(AtomicFile::Flush::No);
  }
  const bool writable = mode == MapMode::ReadWrite || mode == MapMode::Create;
  const OpenFile file(path, writable);
  const int64_t size = file.size();
  if (!shape) {
    bytes = size - offset;
    if (bytes < 0 || bytes % size_in_bytes(dtype) != 0) {
      fail(ErrorKind::Value, "'{}' has {} bytes, which from offset {} are not a whole number of {}",
           path, size, offset, dtype);
    }
    shape = Sizes{bytes * 8 / size_in_bits(dtype)};
  } else if (size < offset + bytes && !writable) {
    fail(ErrorKind::Value, "'{}' has {} bytes, but {} of shape {} at offset {} needs {}", path,
         size, dtype, shape_to_string(*shape), offset, offset + bytes);
  }
  if (mode == MapMode::ReadWrite) file.make_room(offset, bytes);
  Sizes strides = row_major_strides(*shape);
  return {map_range(file, mode, offset, bytes), 0, dtype, *std::move(shape), std::move(strides)};
}

}  // namespace wootz
