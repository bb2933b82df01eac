// The constants of the zip format that its reader and its writer share.
#pragma once

#include <cstdint>

namespace wootz::zip {

// The signature that each kind of record starts with.
inline constexpr uint32_t kLocalHeader = 0x04034b50;
inline constexpr uint32_t kDirectoryHeader = 0x02014b50;
inline constexpr uint32_t kEndRecord = 0x06054b50;
inline constexpr uint32_t kZip64EndRecord = 0x06064b50;
inline constexpr uint32_t kZip64Locator = 0x07064b50;

inline constexpr uint16_t kLocalHeaderBytes = 30;
/// The id of the extra field that holds an entry's 64-bit sizes and offset.
inline constexpr uint16_t kZip64Field = 1;
/// In a 32-bit field, says that the value is in the ZIP64 one.
inline constexpr uint32_t kSeeZip64 = 0xffffffff;

}  // namespace wootz::zip
