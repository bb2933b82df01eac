// The tensors that the commands pass to a model, from files or made up, and that they get back.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "device/buffer.h"
#include "program/program.h"
#include "tensor_files/tensor_file.h"

namespace wootz::cli {

/// One Buffer for each of `specs`, not defined where no file gives it. An argument is "NAME=FILE",
/// or a FILE whose tensors are named as inputs are. A model's only input may have any name.
/// Each tensor is converted to its input's dtype where that keeps its meaning.
std::vector<Buffer> read_inputs(std::span<const TensorSpec> specs,
                                const std::vector<std::string>& arguments);

/// Throws an error that lists the inputs that are not defined, if there are any.
void require_inputs(std::span<const TensorSpec> specs, std::span<const Buffer> inputs);

/// Defines the remaining inputs. Floats are uniform in [0, 1), and all else is 1, which is a valid
/// index, mask and divisor. A symbol is as in `sizes` ("s0=8"), or else as in the inputs that were
/// given, or else as in the example that the model was exported with.
void make_up_inputs(std::span<const TensorSpec> specs, const std::vector<std::string>& sizes,
                    std::span<Buffer> inputs);

std::vector<NamedTensor> with_names(std::span<const TensorSpec> specs,
                                    std::span<const Buffer> tensors);
/// The element at a flat index of a contiguous tensor, with a float to six digits.
std::string describe_element(const Buffer& tensor, int64_t index);
/// Such as "x: float32 [2, 3]".
std::string describe(const NamedTensor& entry);

}  // namespace wootz::cli
