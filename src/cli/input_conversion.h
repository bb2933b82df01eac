#pragma once

#include "device/buffer.h"
#include "program/program.h"

namespace wootz::cli {

/// A file's tensor in the input's dtype, if it is the same kind of number: floats are rounded, and
/// integers and bools stay exact. It throws if a value does not fit. A tensor of another kind is
/// given back for the model to refuse, since pixels of 0 to 255, say, are not floats of 0 to 1.
Buffer converted_for(const TensorSpec& input, const Buffer& tensor);

}  // namespace wootz::cli
