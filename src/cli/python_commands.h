// The commands that need tokenizers or `transformers`, which the Python package carries out.
#pragma once

#include <span>
#include <string>

namespace wootz::cli {

/// Whether `wootz compile` was given a folder or a hub name, and so no export.
bool names_language_model(const std::string& model);

/// Becomes `python -m wootz.PART` with the same arguments. `part` also names the package's extra.
[[noreturn]] void hand_to_python(const std::string& part, std::span<const std::string> arguments);

}  // namespace wootz::cli
