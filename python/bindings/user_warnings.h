#pragma once

#include <string>

#include "conversions.h"

namespace wootz::python {

/// Issues a UserWarning, with or without the GIL. `stack_level` is that of `warnings.warn`.
inline void warn(const std::string& message, int stack_level) {
  const nb::gil_scoped_acquire gil;
  nb::module_::import_("warnings").attr("warn")(as_text(message), nb::none(), stack_level);
}

}  // namespace wootz::python
