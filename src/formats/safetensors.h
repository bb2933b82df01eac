// The .safetensors format. `name` is what errors call the file.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/atomic_file.h"
#include "formats/tensor_file.h"

namespace wootz {

/// The format has no magic: this looks for a length and then a JSON object.
bool looks_like_safetensors(const Buffer& file);
/// In the order of their data.
std::vector<NamedTensor> parse_safetensors(const Buffer& file, const std::string& name);
void write_safetensors(AtomicFile& file, std::span<const NamedTensor> entries);

}  // namespace wootz
