// An entry is one file, named by the hash of its key, that holds a checksum and then the contents.
// It appears by a rename, so no reader sees half of it and no lock is needed. Nothing is flushed to
// disk: the checksum catches what a power cut leaves behind.
//
// The length of the file `usage` counts the blocks stored. Appending is atomic, so processes share
// that count, and `trim` need not list a cache that is still below its capacity.
#include "os/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <system_error>
#include <utility>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/format.h"
#include "os/build_id.h"

namespace wootz {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBlockBytes = 4096;
constexpr std::string_view kEntryPrefix = "kernel-";
constexpr std::string_view kUsageFile = "usage";

using Checksum = XXH64_hash_t;

class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }
  bool read(void* data, size_t size) const {
    return ::read(descriptor_, data, size) == static_cast<ssize_t>(size);
  }
  bool write(const void* data, size_t size) const {
    return ::write(descriptor_, data, size) == static_cast<ssize_t>(size);
  }

 private:
  int descriptor_;
};

int64_t blocks_for(int64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

XXH128_hash_t hash_key(std::string_view key) {
  const std::string_view build = build_id();
  return XXH3_128bits_withSeed(key.data(), key.size(), XXH3_64bits(build.data(), build.size()));
}

std::string entry_name(XXH128_hash_t key) {
  return format("{}{:016x}{:016x}", kEntryPrefix, key.high64, key.low64);
}

/// Depends on the key too, so that contents under the wrong name count as damaged.
Checksum checksum_of(XXH128_hash_t key, std::span<const std::byte> contents) {
  return XXH3_64bits_withSeed(contents.data(), contents.size(), key.low64);
}

/// An entry is code that will run, so one that another user left in a shared folder is ignored.
bool is_trusted(const struct stat& status) {
  return S_ISREG(status.st_mode) && (status.st_uid == geteuid() || status.st_uid == 0);
}

File open_usage(const fs::path& directory) {
  constexpr int kFlags = O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  return File(open((directory / kUsageFile).c_str(), kFlags, 0666));
}

struct Entry {
  std::pair<int64_t, int64_t> last_use;  // seconds and nanoseconds
  int64_t blocks = 0;
  fs::path path;
};

/// Includes the half-written files of killed processes, which age out as entries do.
std::vector<Entry> list_entries(const fs::path& directory) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(directory, error), end; file != end; file.increment(error)) {
    struct stat status{};
    if (file->path().filename().native().starts_with(kEntryPrefix) &&
        lstat(file->path().c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
      entries.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                         blocks_for(status.st_size),
                         file->path()});
    }
  }
  return entries;
}

}  // namespace

fs::path default_cache_directory() {
  // Set but empty turns the cache off.
  if (const char* chosen = std::getenv("WOOTZ_CACHE_DIR")) return chosen;
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "wootz"), std::pair("HOME", ".cache/wootz")}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return fs::path(folder) / below;
  }
  return {};
}

DiskCache::DiskCache(fs::path directory, int64_t capacity)
    : directory_(std::move(directory)), capacity_(capacity) {
  // Without an id, the code of another build could be taken for this one's.
  if (build_id().empty()) directory_.clear();
}

std::optional<std::vector<std::byte>> DiskCache::find(std::string_view key) const {
  if (directory_.empty()) return std::nullopt;
  const XXH128_hash_t hash = hash_key(key);
  const File file(open((directory_ / entry_name(hash)).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0 || !is_trusted(status)) return std::nullopt;

  Checksum checksum = 0;
  if (status.st_size > capacity_ || !file.read(&checksum, sizeof(checksum))) return std::nullopt;
  std::vector<std::byte> contents(status.st_size - sizeof(checksum));
  if (!file.read(contents.data(), contents.size()) || checksum != checksum_of(hash, contents)) {
    return std::nullopt;
  }
  futimens(file.descriptor(), nullptr);  // marks it as recently used
  return contents;
}

void DiskCache::store(std::string_view key, std::span<const std::byte> contents) const {
  if (directory_.empty()) return;
  std::error_code ignored;
  fs::create_directories(directory_, ignored);

  const XXH128_hash_t hash = hash_key(key);
  const fs::path path = directory_ / entry_name(hash);
  std::string unfinished = path.native() + ".XXXXXX";
  const File file(mkostemp(unfinished.data(), O_CLOEXEC));
  if (file.descriptor() < 0) return;

  const Checksum checksum = checksum_of(hash, contents);
  // Readable by all, so that a cache filled while an image is built serves whoever runs it.
  if (fchmod(file.descriptor(), 0644) != 0 || !file.write(&checksum, sizeof(checksum)) ||
      !file.write(contents.data(), contents.size()) ||
      rename(unfinished.c_str(), path.c_str()) != 0) {
    unlink(unfinished.c_str());
    return;
  }
  const std::string tally(blocks_for(static_cast<int64_t>(sizeof(checksum) + contents.size())), 0);
  open_usage(directory_).write(tally.data(), tally.size());
}

void DiskCache::trim() const {
  if (directory_.empty()) return;
  const int64_t block_limit = capacity_ / kBlockBytes;
  const File usage = open_usage(directory_);
  struct stat status{};
  if (fstat(usage.descriptor(), &status) == 0 && status.st_size <= block_limit) return;

  std::vector<Entry> entries = list_entries(directory_);
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.last_use > b.last_use; });
  // Leaving some room keeps a full cache from being listed after every compilation.
  const int64_t block_goal = block_limit - block_limit / 8;
  int64_t seen = 0;
  int64_t kept = 0;
  for (const Entry& entry : entries) {
    seen += entry.blocks;
    if (seen <= block_goal) {
      kept = seen;
    } else {
      unlink(entry.path.c_str());
    }
  }
  [[maybe_unused]] const int failed = ftruncate(usage.descriptor(), kept);
}

}  // namespace wootz
