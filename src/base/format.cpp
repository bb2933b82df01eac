// The one file that compiles fmt's implementation.
#define FMT_HEADER_ONLY
#include "base/format.h"

#include <fmt/format.h>

namespace wootz::detail {

std::string format_erased(fmt::string_view pattern, fmt::format_args args) {
  return fmt::vformat(pattern, args);
}

}  // namespace wootz::detail
