// Tensors between Python and C++, without copies. Every call of a model passes through here.
#pragma once

#include <cstdint>
#include <optional>

#include "bindings.h"
#include "runtime/buffer.h"

namespace wootz::python {

/// The library that a tensor belongs to. A model's results take the kind of its first tensor.
enum class TensorKind : uint8_t { NumPy, Torch, Buffer };

struct BorrowedTensor {
  /// Valid for as long as `owner` lives. Dropping it does not need the GIL.
  Buffer buffer;
  nb::object owner;
  TensorKind kind = TensorKind::NumPy;
  /// Whether `buffer` may be written, and the Python object then shows the writes.
  bool writable = false;
};

/// Nothing if the object is not a tensor. Throws for a tensor that Wootz cannot read.
std::optional<BorrowedTensor> borrow_tensor(nb::handle object);

/// A tensor of that kind which shares the Buffer's memory.
nb::object tensor_to_python(Buffer buffer, TensorKind kind);

}  // namespace wootz::python
