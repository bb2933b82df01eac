// MAX checkpoint files (.max) of one tensor. `name` is what errors call the file.
#pragma once

#include <string>

#include "tensor_files/tensor_file.h"

namespace wootz {

bool has_max_magic(const Buffer& file);
NamedTensor parse_max_checkpoint(const Buffer& file, const std::string& name);

}  // namespace wootz
