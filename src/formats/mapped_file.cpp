#include "formats/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "formats/atomic_file.h"
#include "formats/file_error.h"
#include "runtime/host_info.h"
#include "runtime/storage.h"

namespace wootz {
namespace {

class OpenFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer before it could be refused.
  OpenFile(const std::string& path, bool writable)
      : descriptor_(open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) throw FileError("open", path);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

int64_t regular_file_size(const OpenFile& file, const std::string& path) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) throw FileError("examine", path);
  if (S_ISDIR(status.st_mode)) throw FileError("open", path, EISDIR);
  if (!S_ISREG(status.st_mode)) fail(ErrorKind::OS, "'{}' is not a regular file", path);
  return status.st_size;
}

std::shared_ptr<Storage> map_range(const OpenFile& file, const std::string& path, MapMode mode,
                                   int64_t offset, int64_t bytes) {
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
    if (mapping == MAP_FAILED) throw FileError("map", path);
    foreign.owner = {mapping, [length](void* address) { munmap(address, length); }};
    foreign.memory.host = static_cast<std::byte*>(mapping) + lead;
    foreign.memory.handle = foreign.memory.host;
  }
  return std::make_shared<Storage>(std::move(foreign));
}

}  // namespace

Buffer map_file(const std::string& path, MapMode mode) {
  return map_tensor(path, DType::UInt8, std::nullopt, mode, 0);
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
    created.write_zeros(offset + bytes);
    created.commit(AtomicFile::Flush::No);
  }
  const bool writable = mode == MapMode::ReadWrite || mode == MapMode::Create;
  const OpenFile file(path, writable);
  const int64_t size = regular_file_size(file, path);
  if (!shape) {
    bytes = size - offset;
    if (bytes < 0 || bytes % size_in_bytes(dtype) != 0) {
      fail(ErrorKind::Value, "'{}' has {} bytes, which from offset {} are not a whole number of {}",
           path, size, offset, dtype);
    }
    shape = Sizes{bytes * 8 / size_in_bits(dtype)};
  } else if (size < offset + bytes) {
    if (!writable) {
      fail(ErrorKind::Value, "'{}' has {} bytes, but {} of shape {} at offset {} needs {}", path,
           size, dtype, shape_to_string(*shape), offset, offset + bytes);
    }
    if (ftruncate(file.descriptor(), offset + bytes) != 0) throw FileError("extend", path);
  }
  Sizes strides = row_major_strides(*shape);
  return {map_range(file, path, mode, offset, bytes), 0, dtype, *std::move(shape),
          std::move(strides)};
}

}  // namespace wootz
