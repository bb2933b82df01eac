#pragma once

#include "runtime/program.h"

namespace wootz {

/// Throws a Value error unless every kernel, region and symbol that the Program names exists.
void validate_program(const Program& program);

}  // namespace wootz
