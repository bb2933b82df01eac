// Files of named tensors: .npy, .npz, .safetensors and .max.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "device/buffer.h"

namespace wootz {

struct NamedTensor {
  std::string name;
  Buffer tensor;
};

/// An entry of a `.npz` file that holds no numbers, such as an array of strings.
struct LeftOutEntry {
  std::string name;
  std::string reason;  // names the file and the entry
};

struct TensorFile {
  std::vector<NamedTensor> tensors;
  std::vector<LeftOutEntry> left_out;
};

/// Tells the format from the contents. `path` may also be the index or the folder of a safetensors
/// checkpoint. The tensor of a `.npy` file takes the file's name, less its suffix. The tensors are
/// writable copies or, with `mmap`, copy-on-write views of the file where its layout allows.
TensorFile load_tensors(const std::string& path, bool mmap = false);
Buffer load_max_buffer(const std::string& path);

/// Saves atomically, in the format that the suffix names. The tensors may have any strides and be
/// on any device. A `.npy` file takes exactly one.
void save_tensors(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace wootz
