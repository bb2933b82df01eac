#include "formats/mapped_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "formats/atomic_file.h"
#include "formats/file_error.h"
#include "runtime/host_info.h"
#include "runtime/storage.h"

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
    const int64_t lead = offset % page_bytes();
    const int64_t length = lead + bytes;
    const int protection = mode == MapMode::ReadOnly ? PROT_READ : PROT_READ | PROT_WRITE;
    const int flags = is_private ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;
    void* mapping = mmap(nullptr, length, protection, flags, file.descriptor(), offset - lead);
    if (mapping == MAP_FAILED) throw FileError("map", file.path());
    foreign.owner = {mapping, [length](void* address) { munmap(address, length); }};
    foreign.memory.host = static_cast<std::byte*>(mapping) + lead;
    foreign.memory.handle = foreign.memory.host;
  }
  return std::make_shared<Storage>(std::move(foreign));
}

/// A write takes room for its whole page. If there is none, the file keeps its size.
void make_room(const OpenFile& file, int64_t offset, int64_t bytes) {
  const int64_t begin = offset - offset % page_bytes();
  const int64_t end =
      std::max(offset + bytes, std::min(round_up_to_page(offset + bytes), file.size()));
  try {
    if (end > begin) reserve_disk_space(file.descriptor(), begin, end - begin, file.path());
  } catch (const FileError&) {
    if (end > file.size() && ftruncate(file.descriptor(), file.size()) != 0) {
      throw FileError("extend", file.path());
    }
    throw;
  }
}

}  // namespace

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
  if (mode == MapMode::ReadWrite) make_room(file, offset, bytes);
  Sizes strides = row_major_strides(*shape);
  return {map_range(file, mode, offset, bytes), 0, dtype, *std::move(shape), std::move(strides)};
}

}  // namespace wootz
