#include "os/open_file.h"

#include <fcntl.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "os/file_error.h"
#include "os/host_info.h"

namespace wootz {
namespace {

constexpr int64_t kStartBytes = 64;

[[noreturn]] void refuse_changed(const std::string& path) {
  fail(ErrorKind::OS, "'{}' was written to while it was being loaded; load it again", path);
}

/// False if the file system does not say.
bool cannot_fit(int descriptor, int64_t bytes) {
  constexpr int64_t kStatBlockBytes = 512;
  struct stat file{};
  struct statvfs disk{};
  if (fstat(descriptor, &file) != 0 || fstatvfs(descriptor, &disk) != 0) return false;
  const int64_t needed = bytes - file.st_blocks * kStatBlockBytes;
  return disk.f_blocks > 0 && std::cmp_greater(needed, disk.f_bavail * disk.f_frsize);
}

}  // namespace

// Without O_NONBLOCK, opening a pipe would wait for a writer before it could be refused.
OpenFile::OpenFile(std::string path, bool writable)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) throw FileError("open", path_);
  try {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0) throw FileError("examine", path_);
    if (S_ISDIR(status.st_mode)) throw FileError("open", path_, EISDIR);
    if (!S_ISREG(status.st_mode)) fail(ErrorKind::OS, "'{}' is not a regular file", path_);
    size_ = status.st_size;
    modified_ = status.st_mtim;
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

OpenFile::~OpenFile() { close(descriptor_); }

void OpenFile::read_into(std::span<std::byte> bytes, int64_t offset) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw FileError("read", path_);
    if (count == 0) refuse_changed(path_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

std::vector<std::byte> OpenFile::start() const {
  std::vector<std::byte> bytes(std::min(size_, kStartBytes));
  read_into(bytes, 0);
  return bytes;
}

std::shared_ptr<std::byte> OpenFile::map(int64_t offset, int64_t bytes, bool writable,
                                         bool is_private) const {
  const int64_t lead = offset % page_bytes();
  const int64_t length = lead + bytes;
  const int protection = writable ? PROT_READ | PROT_WRITE : PROT_READ;
  const int flags = is_private ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;
  void* mapping = mmap(nullptr, length, protection, flags, descriptor_, offset - lead);
  if (mapping == MAP_FAILED) throw FileError("map", path_);
  return {static_cast<std::byte*>(mapping) + lead,
          [mapping, length](std::byte* /*start*/) { munmap(mapping, length); }};
}

void OpenFile::make_room(int64_t offset, int64_t bytes) const {
  const int64_t begin = offset - offset % page_bytes();
  const int64_t end = std::max(offset + bytes, std::min(round_up_to_page(offset + bytes), size_));
  try {
    if (end > begin) reserve_disk_space(descriptor_, begin, end - begin, path_);
  } catch (const FileError&) {
    if (end > size_ && ftruncate(descriptor_, size_) != 0) {
      throw FileError("extend", path_);
    }
    throw;
  }
}

void OpenFile::require_unchanged() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw FileError("examine", path_);
  if (status.st_size != size_ || status.st_mtim.tv_sec != modified_.tv_sec ||
      status.st_mtim.tv_nsec != modified_.tv_nsec) {
    refuse_changed(path_);
  }
}

void reserve_disk_space(int descriptor, int64_t offset, int64_t bytes, const std::string& path) {
  // Trying for too much would fill the disk, for every other program too, before it failed.
  int code = cannot_fit(descriptor, bytes) ? ENOSPC : EINTR;
  while (code == EINTR) code = posix_fallocate(descriptor, offset, bytes);
  if (code != 0) throw FileError(format("reserve {} bytes for", bytes), path, code);
}

void require_memory_for(int64_t bytes, const std::string& path) {
  if (bytes <= usable_memory_bytes()) return;
  fail(
      ErrorKind::Memory,
      "cannot load the {} bytes of '{}' into {} bytes of memory; the option mmap maps them instead",
      bytes, path, usable_memory_bytes());
}

std::shared_ptr<const std::string> plain_path_of_folder(const std::string& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  return {new std::string(format("/proc/self/fd/{}", descriptor)),
          [descriptor](const std::string* path) {
            delete path;
            close(descriptor);
          }};
}

bool has_suffix(std::string_view name, std::string_view suffix) {
  return name.size() >= suffix.size() &&
         strncasecmp(name.data() + name.size() - suffix.size(), suffix.data(), suffix.size()) == 0;
}

}  // namespace wootz
