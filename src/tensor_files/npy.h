// NumPy's .npy and .npz files. `name` is what errors call the file.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "os/atomic_file.h"
#include "tensor_files/tensor_file.h"

namespace wootz {

/// NumPy's kind and size of a dtype, such as "f4". Nothing if NumPy lacks it.
std::optional<std::string> numpy_type_code(DType dtype);

bool has_npy_magic(const Buffer& file);
/// A tensor in Fortran order keeps that layout, through its strides.
Buffer parse_npy(const Buffer& file, const std::string& name);
TensorFile parse_npz(const Buffer& file, const std::string& name);

void write_npy(AtomicFile& file, const NamedTensor& entry);
void write_npz(AtomicFile& file, std::span<const NamedTensor> entries);

}  // namespace wootz
