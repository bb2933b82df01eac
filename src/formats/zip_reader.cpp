#include "formats/zip_reader.h"

#include <minizip/unzip.h>

#include <algorithm>

#include "base/error.h"

namespace wootz {
namespace {

/// Deflate cannot shrink data further, so an entry that claims more is refused before allocating.
constexpr uint64_t kLargestDeflateRatio = 1032;

/// The archive as the file that minizip reads.
struct MemoryFile {
  std::string_view bytes;
  uint64_t position = 0;
};

zlib_filefunc64_def callbacks_for(MemoryFile& file) {
  zlib_filefunc64_def callbacks{};
  callbacks.opaque = &file;
  callbacks.zopen64_file = [](void* opaque, const void*, int) { return opaque; };
  callbacks.zclose_file = [](void*, void*) { return 0; };
  callbacks.zerror_file = [](void*, void*) { return 0; };
  callbacks.ztell64_file = [](void* opaque, void*) -> ZPOS64_T {
    return static_cast<MemoryFile*>(opaque)->position;
  };
  callbacks.zread_file = [](void* opaque, void*, void* destination, uLong size) -> uLong {
    auto& self = *static_cast<MemoryFile*>(opaque);
    const size_t count = self.bytes.copy(static_cast<char*>(destination), size, self.position);
    self.position += count;
    return count;
  };
  callbacks.zseek64_file = [](void* opaque, void*, ZPOS64_T offset, int origin) -> long {
    auto& self = *static_cast<MemoryFile*>(opaque);
    uint64_t start = 0;
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) start = self.position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) start = self.bytes.size();
    if (offset > self.bytes.size() - start) return -1;
    self.position = start + offset;
    return 0;
  };
  return callbacks;
}

}  // namespace

struct ZipReader::Cursor {
  Buffer archive;
  MemoryFile file;
  std::unique_ptr<void, int (*)(unzFile)> zip{nullptr, unzClose};
};

ZipReader::ZipReader(Buffer archive, std::string name)
    : name_(std::move(name)), cursor_(std::make_unique<Cursor>()) {
  cursor_->archive = std::move(archive);
  cursor_->file.bytes = as_text(cursor_->archive);
  zlib_filefunc64_def callbacks = callbacks_for(cursor_->file);
  cursor_->zip.reset(unzOpen2_64("", &callbacks));
  unzFile zip = cursor_->zip.get();
  unz_global_info64 global{};
  if (zip == nullptr || unzGetGlobalInfo64(zip, &global) != UNZ_OK) {
    fail_damaged("its zip directory is missing");
  }
  std::string entry(UINT16_MAX, '\0');
  for (uint64_t i = 0; i < global.number_entry; ++i) {
    unz_file_info64 info{};
    unz64_file_pos position{};
    if ((i == 0 ? unzGoToFirstFile(zip) : unzGoToNextFile(zip)) != UNZ_OK ||
        unzGetCurrentFileInfo64(zip, &info, entry.data(), entry.size(), nullptr, 0, nullptr, 0) !=
            UNZ_OK ||
        unzGetFilePos64(zip, &position) != UNZ_OK) {
      fail_damaged("its zip directory cannot be read");
    }
    entries_.emplace_back(entry, 0, info.size_filename);
    positions_[entries_.back()] = {position.pos_in_zip_directory, position.num_of_file};
  }
}

ZipReader::~ZipReader() = default;

bool ZipReader::has_magic(const Buffer& bytes) {
  const std::string_view text = as_text(bytes);
  return text.starts_with("PK\3\4") || text.starts_with("PK\5\6");
}

Buffer ZipReader::read(std::string_view entry) {
  const auto found = positions_.find(entry);
  if (found == positions_.end()) fail_damaged(format("it lacks the entry '{}'", entry));
  const auto require = [&](bool holds) {
    if (!holds) fail_damaged(format("the entry '{}' cannot be read", entry));
  };
  unzFile zip = cursor_->zip.get();
  const unz64_file_pos position{found->second.offset, found->second.number};
  unz_file_info64 info{};
  require(unzGoToFilePos64(zip, &position) == UNZ_OK &&
          unzGetCurrentFileInfo64(zip, &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK &&
          (info.flag & 1) == 0 && unzOpenCurrentFile(zip) == UNZ_OK);
  const uint64_t start = unzGetCurrentFileZStreamPos64(zip);
  const uint64_t end = cursor_->file.bytes.size();
  require(start <= end && info.compressed_size <= end - start);
  const auto size = static_cast<int64_t>(info.uncompressed_size);

  if (info.compression_method == 0) {
    require(info.compressed_size == info.uncompressed_size);
    return cursor_->archive.reinterpret(static_cast<int64_t>(start), DType::UInt8, {size});
  }
  require(info.compression_method == Z_DEFLATED &&
          info.uncompressed_size / kLargestDeflateRatio <= info.compressed_size);
  Buffer inflated(DType::UInt8, {size});
  for (int64_t done = 0; done < size;) {
    const auto wanted = static_cast<unsigned>(std::min<int64_t>(size - done, 1 << 30));
    const int count = unzReadCurrentFile(zip, inflated.data() + done, wanted);
    require(count > 0);
    done += count;
  }
  require(unzCloseCurrentFile(zip) == UNZ_OK);
  return inflated;
}

void ZipReader::fail_damaged(std::string_view detail) const {
  fail(ErrorKind::Value, "{} is truncated or damaged: {}. Copy or save it again.", name_, detail);
}

std::string_view as_text(const Buffer& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.num_elements())};
}

}  // namespace wootz
