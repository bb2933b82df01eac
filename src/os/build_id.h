#pragma once

#include <string_view>

namespace wootz {

/// The linker's hash of the library or program that holds this code, as raw bytes. It changes
/// whenever the compiler does. Empty if the linker recorded none.
std::string_view build_id();

}  // namespace wootz
