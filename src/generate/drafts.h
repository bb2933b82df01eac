#pragma once

#include <span>

#include "generate/decoder.h"

namespace wootz {

/// A guess at what comes next: what followed the longest earlier run that is like the last tokens.
/// The longer that run, the more it guesses, up to `most`. It points into `tokens`.
std::span<const Token> draft_from_context(std::span<const Token> tokens, int64_t most);

}  // namespace wootz
