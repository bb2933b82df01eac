#pragma once

#include <cstddef>
#include <span>

namespace wootz {

/// The descriptor of a new file in memory that holds `contents` and takes seals, or -1 with `errno`
/// set. `name` shows in /proc.
int create_memory_file(const char* name, std::span<const std::byte> contents);

}  // namespace wootz
