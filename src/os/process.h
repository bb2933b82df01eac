#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace wootz {

/// The file of the running program.
std::filesystem::path own_program();

/// Becomes the program `arguments[0]`, which is looked for in PATH unless it is a path. It returns
/// only by throwing.
[[noreturn]] void replace_process(std::vector<std::string> arguments);

}  // namespace wootz
