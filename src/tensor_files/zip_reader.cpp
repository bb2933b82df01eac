// Debian 12's minizip ignores ZIP64 sizes and offsets, and so cannot read past 4 GiB.
#include "tensor_files/zip_reader.h"

#include <libdeflate.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "base/error.h"
#include "formats/raw_bytes.h"
#include "parallel/parallel.h"
#include "tensor_files/zip_records.h"

namespace wootz {
namespace {

using namespace zip;

/// Deflate cannot shrink data further, so an entry that claims more is refused before allocating.
constexpr uint64_t kLargestDeflateRatio = 1032;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;
constexpr uint64_t kEndRecordBytes = 22;
constexpr uint64_t kLocatorBytes = 20;
constexpr uint64_t kDirectoryHeaderBytes = 46;

/// Whether `input` inflates to exactly fill `output`.
bool inflate_into(std::span<std::byte> output, std::string_view input) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!inflater) throw std::bad_alloc();
  return libdeflate_deflate_decompress(inflater.get(), input.data(), input.size(), output.data(),
                                       output.size(), nullptr) == LIBDEFLATE_SUCCESS;
}

uint32_t crc_of(const Buffer& bytes) {
  uint32_t crc = 0;
  for_each_piece(bytes, [&](const Buffer& piece, int64_t /*offset*/) {
    crc = libdeflate_crc32(crc, piece.data(), piece.num_elements());
  });
  return crc;
}

bool is_clutter(std::string_view name) {
  return name.ends_with('/') || name.starts_with("__MACOSX/") ||
         name.substr(name.rfind('/') + 1) == ".DS_Store";
}

}  // namespace

std::string_view ZipReader::slice(std::string_view bytes, uint64_t offset, uint64_t size) const {
  if (offset > bytes.size() || size > bytes.size() - offset) fail_damaged("a record is cut short");
  return bytes.substr(offset, size);
}

template <class Integer>
Integer ZipReader::field(std::string_view bytes, uint64_t offset) const {
  Integer value = 0;
  std::memcpy(&value, slice(bytes, offset, sizeof(value)).data(), sizeof(value));
  return value;
}

ZipReader::ZipReader(Buffer archive, std::string name)
    : archive_(std::move(archive)), name_(std::move(name)) {
  // The end record is last but for a comment of up to 64 KiB.
  const std::string_view file = as_text(archive_);
  const uint64_t tail = file.size() - std::min(file.size(), kEndRecordBytes + UINT16_MAX);
  const size_t found = file.substr(tail).rfind("PK\5\6", file.size() - tail - kEndRecordBytes);
  if (found == std::string_view::npos) fail_damaged("its zip directory is missing");
  const uint64_t end = tail + found;
  std::string_view directory;
  if (end >= kLocatorBytes && field<uint32_t>(file, end - kLocatorBytes) == kZip64Locator) {
    const std::string_view record = slice(file, field<uint64_t>(file, end - kLocatorBytes + 8), 56);
    if (field<uint32_t>(record, 0) != kZip64EndRecord) fail_damaged("its zip directory is missing");
    directory = slice(file, field<uint64_t>(record, 48), field<uint64_t>(record, 40));
  } else {
    directory = slice(file, field<uint32_t>(file, end + 16), field<uint32_t>(file, end + 12));
  }
  while (!directory.empty()) directory.remove_prefix(add_entry(directory));
  // Entries that shared their bytes would let a small file inflate to any size.
  uint64_t unclaimed = file.size();
  for (const auto& [entry_name, entry] : by_name_) {
    if (entry.stored_size > unclaimed) fail_damaged("its entries claim more bytes than it has");
    unclaimed -= entry.stored_size;
  }
}

uint64_t ZipReader::add_entry(std::string_view header) {
  if (field<uint32_t>(header, 0) != kDirectoryHeader) {
    fail_damaged("its zip directory cannot be read");
  }
  Entry entry{.encrypted = (field<uint16_t>(header, 8) & 1) != 0,
              .method = field<uint16_t>(header, 10),
              .checksum = field<uint32_t>(header, 16),
              .stored_size = field<uint32_t>(header, 20),
              .size = field<uint32_t>(header, 24),
              .header_offset = field<uint32_t>(header, 42)};
  const std::string_view name = slice(header, kDirectoryHeaderBytes, field<uint16_t>(header, 28));
  const std::string_view extras =
      slice(header, kDirectoryHeaderBytes + name.size(), field<uint16_t>(header, 30));
  for (uint64_t at = 0; at + 4 <= extras.size(); at += 4 + field<uint16_t>(extras, at + 2)) {
    if (field<uint16_t>(extras, at) != kZip64Field) continue;
    uint64_t next = at + 4;
    for (uint64_t* value : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*value == kSeeZip64) *value = field<uint64_t>(extras, std::exchange(next, next + 8));
    }
  }
  if (!is_clutter(name) && by_name_.insert_or_assign(std::string(name), entry).second) {
    entries_.emplace_back(name);
  }
  const uint64_t comment_bytes = field<uint16_t>(header, 32);
  return slice(header, 0, kDirectoryHeaderBytes + name.size() + extras.size() + comment_bytes)
      .size();
}

bool ZipReader::has_magic(const Buffer& bytes) {
  const std::string_view text = as_text(bytes);
  return text.starts_with("PK\3\4") || text.starts_with("PK\5\6");
}

const ZipReader::Entry& ZipReader::find(std::string_view entry) const {
  const auto found = by_name_.find(entry);
  if (found == by_name_.end()) fail_damaged(format("it lacks the entry '{}'", entry));
  return found->second;
}

Buffer ZipReader::read(std::string_view entry) const {
  const auto require = [&](bool holds) {
    if (!holds) fail_damaged(format("the entry '{}' cannot be read", entry));
  };
  const auto& [encrypted, method, checksum, stored_size, size, header_offset] = find(entry);
  const std::string_view file = as_text(archive_);
  const std::string_view header = slice(file, header_offset, kLocalHeaderBytes);
  require(field<uint32_t>(header, 0) == kLocalHeader && !encrypted);
  const uint64_t start =
      header_offset + header.size() + field<uint16_t>(header, 26) + field<uint16_t>(header, 28);
  require(start <= file.size() && stored_size <= file.size() - start);
  const Sizes shape{static_cast<int64_t>(size)};

  if (method == kStored) {
    require(stored_size == size);
    return archive_.reinterpret(static_cast<int64_t>(start), DType::UInt8, shape);
  }
  require(method == kDeflated && size / kLargestDeflateRatio <= stored_size);
  Buffer inflated(DType::UInt8, shape);
  require(inflate_into(inflated.bytes(), file.substr(start, stored_size)));
  require_checksum(entry, crc_of(inflated));
  return inflated;
}

void ZipReader::verify_stored_entries(int threads) const {
  threads = threads_to_read(archive_.num_elements(), threads);
  parallel_for(std::ssize(entries_), threads, [&](int64_t i) {
    const std::string& name = entries_[i];
    if (find(name).method != kStored || find(name).checksum == 0) return;
    require_checksum(name, crc_of(read(name)));
  });
}

void ZipReader::require_checksum(std::string_view entry, uint32_t actual) const {
  const uint32_t expected = find(entry).checksum;
  if (expected == 0 || expected == actual) return;
  fail_damaged(format("the entry '{}' does not match its checksum", entry));
}

void ZipReader::fail_damaged(std::string_view detail) const {
  fail(ErrorKind::Value, "{} is truncated or damaged: {}. Copy or save it again.", name_, detail);
}

std::string_view as_text(const Buffer& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.num_elements())};
}

}  // namespace wootz
