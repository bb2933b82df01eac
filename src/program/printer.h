#pragma once

#include <string>

#include "program/program.h"

namespace wootz {

/// The steps as text, one a line.
std::string to_string(const Program& program);

}  // namespace wootz
