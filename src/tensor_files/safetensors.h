// The .safetensors format. `name` is what errors call the file.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/atomic_file.h"
#include "tensor_files/tensor_file.h"

namespace wootz {

/// The limit of the reference reader.
inline constexpr uint64_t kLargestSafetensorsHeader = 100'000'000;
/// Parsing JSON of nothing but brackets would take a hundred times its size in memory.
bool nests_too_deeply(std::string_view json);

/// The format has no magic: this looks for a length and then a JSON object.
bool looks_like_safetensors(const Buffer& file);
/// In the order of their data.
std::vector<NamedTensor> parse_safetensors(const Buffer& file, const std::string& name);
void write_safetensors(AtomicFile& file, std::span<const NamedTensor> entries);

}  // namespace wootz
