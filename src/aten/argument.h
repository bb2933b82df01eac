// The arguments of a call, and their conversion to the types that a lowering asks for.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "tensor/tensor.h"

namespace wootz::ops {

struct Argument;
using Arguments = std::vector<Argument>;

struct Argument {
  /// `monostate` is None. Numbers are Tensors.
  std::variant<std::monostate, Tensor, std::string, DType, Arguments> value;
  /// Whether the operator has overwritten this tensor with `value`.
  bool was_written = false;

  bool is_none() const { return value.index() == 0; }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
};

std::string to_string(const Argument& argument);

/// Calls `visit` with each tensor and number in an argument, and lets it replace them.
template <class Visit>
void for_each_tensor(Argument& argument, const Visit& visit) {
  if (auto* tensor = std::get_if<Tensor>(&argument.value)) {
    visit(*tensor);
  } else if (auto* list = std::get_if<Arguments>(&argument.value)) {
    for (Argument& item : *list) for_each_tensor(item, visit);
  }
}

/// An optional tensor that a lowering may overwrite, such as batch norm's running mean.
class Writable {
 public:
  explicit Writable(Argument& argument) : argument_(&argument) {}
  MaybeTensor read() const;
  void write(Tensor value) const { *argument_ = {value, true}; }

 private:
  Argument* argument_;
};

/// Stands for a parameter that a lowering has no use for.
struct Ignored {};

template <class T>
using As = std::type_identity<T>;

Tensor unpack(Argument& argument, As<Tensor>);
Sym unpack(Argument& argument, As<Sym>);
int64_t unpack(Argument& argument, As<int64_t>);
double unpack(Argument& argument, As<double>);
bool unpack(Argument& argument, As<bool>);
DType unpack(Argument& argument, As<DType>);
std::string_view unpack(Argument& argument, As<std::string_view>);
inline Writable unpack(Argument& argument, As<Writable>) { return Writable(argument); }
inline Ignored unpack(Argument& /*argument*/, As<Ignored>) { return {}; }
Arguments& items_of(Argument& argument);

template <class T>
std::optional<T> unpack(Argument& argument, As<std::optional<T>>) {
  return argument.is_none() ? std::nullopt : std::optional<T>(unpack(argument, As<T>()));
}

/// None, where the schema allows it, is the empty list.
template <class T>
std::vector<T> unpack(Argument& argument, As<std::vector<T>>) {
  std::vector<T> items;
  if (argument.is_none()) return items;
  for (Argument& item : items_of(argument)) items.push_back(unpack(item, As<T>()));
  return items;
}

}  // namespace wootz::ops
