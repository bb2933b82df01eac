#include "tensor_files/zip_writer.h"

#include <libdeflate.h>

#include "formats/raw_bytes.h"
#include "tensor_files/zip_records.h"

namespace wootz {
namespace {

using namespace zip;

constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kPaddingField = 0x7a77;  // readers skip fields that they do not know
constexpr uint16_t kUtf8Names = 1 << 11;
constexpr uint16_t kEarliestDate = 1 << 5 | 1;  // 1 January 1980
constexpr uint16_t kNone = 0;

}  // namespace

void ZipWriter::add(const std::string& name,
                    std::initializer_list<std::span<const std::byte>> parts) {
  if (name.size() > UINT16_MAX || name.find('\0') != std::string::npos) {
    fail(ErrorKind::Value, "a name in a zip archive takes at most 65,535 bytes, and no NUL");
  }
  uint64_t size = 0;
  uint32_t checksum = 0;
  for (const std::span<const std::byte> part : parts) {
    if (part.empty()) continue;
    size += part.size();
    checksum = libdeflate_crc32(checksum, part.data(), part.size());
  }
  std::string common;
  append_integers(common, kZip64Version, kUtf8Names, /*method*/ kNone, /*time*/ kNone,
                  kEarliestDate, checksum, kSeeZip64, kSeeZip64,
                  static_cast<uint16_t>(name.size()));

  const auto offset = static_cast<uint64_t>(file_.size());
  constexpr uint16_t kFieldBytes = 24;
  const auto padding =
      static_cast<uint16_t>(-(offset + kLocalHeaderBytes + name.size() + kFieldBytes) % 64);
  std::string local;
  append_integers(local, kLocalHeader);
  local += common;
  append_integers(local, static_cast<uint16_t>(kFieldBytes + padding));
  local += name;
  append_integers(local, kZip64Field, uint16_t{16}, size, size, kPaddingField, padding);
  file_.write(local.append(padding, '\0'));
  for (const std::span<const std::byte> part : parts) file_.write(part);

  append_integers(directory_, kDirectoryHeader, kZip64Version);
  directory_ += common;
  append_integers(directory_, /*fields*/ uint16_t{28}, /*comment*/ kNone, /*disk*/ kNone,
                  /*attributes*/ kNone, uint32_t{0}, kSeeZip64);
  directory_ += name;
  append_integers(directory_, kZip64Field, uint16_t{24}, size, size, offset);
  ++entry_count_;
}

void ZipWriter::finish() {
  const auto start = static_cast<uint64_t>(file_.size());
  const uint64_t size = directory_.size();
  if (entry_count_ == 0) {
    // NumPy knows an empty archive by this record coming first.
    append_integers(directory_, kEndRecord, uint64_t{0}, uint64_t{0}, /*comment*/ kNone);
  } else {
    append_integers(directory_, kZip64EndRecord, /*bytes to come*/ uint64_t{44}, kZip64Version,
                    kZip64Version, /*disks*/ uint64_t{0}, entry_count_, entry_count_, size, start);
    append_integers(directory_, kZip64Locator, /*disk*/ uint32_t{0}, start + size, uint32_t{1});
    append_integers(directory_, kEndRecord, /*disks*/ uint32_t{0}, /*counts*/ kSeeZip64, kSeeZip64,
                    kSeeZip64, /*comment*/ kNone);
  }
  file_.write(directory_);
}

}  // namespace wootz
