#include "os/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <utility>

#include "os/file_error.h"
#include "os/open_file.h"

namespace wootz {
namespace {

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

/// The time tells apart processes of different containers, which may share a folder and an id.
std::string temporary_name(const std::string& target) {
  static std::atomic<int64_t> counter = 0;
  return format("{}/.wootz-{}-{}-{:x}.tmp", folder_of(target), getpid(), counter++,
                std::chrono::system_clock::now().time_since_epoch().count());
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  struct stat existing{};
  const bool exists = stat(path_.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) throw FileError("write", path_);
    return;
  }
  std::array<char, PATH_MAX> resolved{};
  target_ = exists && realpath(path_.c_str(), resolved.data()) != nullptr ? resolved.data() : path_;
  // A file with no name leaves nothing behind if the process is killed. Naming it needs /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(folder_of(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) {
    temporary_ = temporary_name(target_);
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor_ < 0) throw FileError("write", path_);
  }
  if (exists) fchmod(descriptor_, existing.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw FileError("write", path_);
    bytes = bytes.subspan(written);
    size_ += written;
  }
}

void AtomicFile::write_zeros(int64_t count) {
  static constexpr std::array<std::byte, 4096> kZeros{};
  const int64_t end = size_ + count;
  if (target_.empty() || count <= std::ssize(kZeros)) {
    while (size_ < end) write(std::span(kZeros).first(std::min(end - size_, std::ssize(kZeros))));
    return;
  }
  if (ftruncate(descriptor_, end) != 0 || lseek(descriptor_, end, SEEK_SET) < 0) {
    throw FileError("write", path_);
  }
  size_ = end;
}

void AtomicFile::reserve_zeros(int64_t count) {
  if (target_.empty() || count == 0) return write_zeros(count);
  reserve_disk_space(descriptor_, size_, count, path_);
  size_ += count;
  if (lseek(descriptor_, size_, SEEK_SET) < 0) throw FileError("write", path_);
}

void AtomicFile::commit(Flush flush) {
  if (target_.empty()) return;
  if (flush == Flush::Yes && fdatasync(descriptor_) != 0) throw FileError("write", path_);
  if (temporary_.empty()) {
    const std::string name = temporary_name(target_);
    const std::string self = format("/proc/self/fd/{}", descriptor_);
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      throw FileError("write", path_);
    }
    temporary_ = name;
  }
  if (close(std::exchange(descriptor_, -1)) != 0 ||
      rename(temporary_.c_str(), target_.c_str()) != 0) {
    throw FileError("write", path_);
  }
  temporary_.clear();
}

}  // namespace wootz
