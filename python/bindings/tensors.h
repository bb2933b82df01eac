// Tensors between Python and C++, without copies. Every call of a model passes through here.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "bindings.h"
#include "device/buffer.h"

namespace wootz::python {

/// The library that a tensor belongs to. A model's results take the kind of its first tensor.
enum class TensorKind : uint8_t { NumPy, Torch, Buffer };

struct BorrowedTensor {
  /// Valid for as long as `owner` lives.
  Buffer buffer;
  nb::object owner;
  TensorKind kind = TensorKind::NumPy;
  /// Whether `buffer` may be written, and the Python object then shows the writes.
  bool writable = false;
};

/// Nothing if the object is not a tensor. Throws for a tensor that Wootz cannot read.
std::optional<BorrowedTensor> borrow_tensor(nb::handle object);

struct SharedTensor {
  /// Keeps the object's memory alive by itself.
  Buffer buffer;
  /// Whether the object could not be read as it was, so that it does not show writes.
  bool is_copy = false;
};

/// Like `borrow_tensor`, and also takes any object with the buffer protocol.
std::optional<SharedTensor> share_tensor(nb::handle object);
/// The same, or an error that names the argument.
SharedTensor to_tensor(nb::handle object, std::string_view what);

/// A tensor of that kind which shares the Buffer's memory. A dtype that NumPy lacks stays a Buffer.
nb::object tensor_to_python(Buffer buffer, TensorKind kind);

}  // namespace wootz::python
