#pragma once

#include <cstdint>

#include "program/program.h"

namespace wootz {

/// Throws the launch's fault at `position`, with the numbers that its kernel reported.
[[noreturn]] void raise_fault(const step::Launch& launch, int64_t position, int64_t value,
                              int64_t limit);

}  // namespace wootz
