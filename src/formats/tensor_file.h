// Files of named tensors: .npy, .npz, .safetensors and .max.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/buffer.h"

namespace wootz {

struct NamedTensor {
  std::string name;
  Buffer tensor;
};

/// Tells the format from the contents. The tensor of a `.npy` file takes the file's name, less its
/// suffix. The tensors are writable, and writes never reach the file: a small file is read, and a
/// large one is mapped copy-on-write.
std::vector<NamedTensor> load_tensors(const std::string& path);
Buffer load_max_buffer(const std::string& path);

/// Saves atomically, in the format that the suffix names. The tensors may have any strides and be
/// on any device. A `.npy` file takes exactly one.
void save_tensors(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace wootz
