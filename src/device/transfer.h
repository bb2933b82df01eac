// Copies of many Buffers at once. The copies of one Buffer are members of it.
#pragma once

#include <span>

#include "device/buffer.h"

namespace wootz {

/// Does `destinations[i].inplace_copy_from(sources[i])` with one submission to each stream. All the
/// pairs are checked first; identical, empty and repeated ones are skipped.
void batch_inplace_copy(std::span<const Buffer> destinations, std::span<const Buffer> sources);

/// Copies a Buffer in host memory to each destination. The source's stream then waits for theirs.
void copy_pinned_to_destinations(const Buffer& source, std::span<const Buffer> destinations);

}  // namespace wootz
