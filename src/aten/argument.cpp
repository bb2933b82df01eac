#include "aten/argument.h"

#include "base/overloaded.h"

namespace wootz::ops {
namespace {

template <class T>
T& expect(Argument& argument, std::string_view what) {
  T* value = std::get_if<T>(&argument.value);
  require(value != nullptr, "expected {}, but got {}", what, argument);
  return *value;
}

}  // namespace

std::string to_string(const Argument& argument) {
  return std::visit(Overloaded{[](std::monostate) { return std::string("None"); },
                               [](const std::string& text) { return format("'{}'", text); },
                               [](const Arguments& items) { return format("[{}]", join(items)); },
                               [](const auto& other) { return format("{}", other); }},
                    argument.value);
}

MaybeTensor Writable::read() const { return unpack(*argument_, As<MaybeTensor>()); }

Tensor unpack(Argument& argument, As<Tensor>) {
  return expect<Tensor>(argument, "a tensor or a number");
}

Sym unpack(Argument& argument, As<Sym>) {
  std::optional<Sym> value = expect<Tensor>(argument, "an integer").symbolic();
  if (!value) fail(ErrorKind::Value, "expected an integer, but got {}", argument);
  return *std::move(value);
}

int64_t unpack(Argument& argument, As<int64_t>) {
  const Sym value = unpack(argument, As<Sym>());
  support_only(value.is_constant(), "an argument that must be fixed is the dynamic size {}", value);
  return value.offset();
}

double unpack(Argument& argument, As<double>) {
  const std::optional<Scalar> value = expect<Tensor>(argument, "a number").constant();
  if (!value) fail(ErrorKind::NotImplemented, "a number that must be fixed varies between calls");
  return value->as_double();
}

bool unpack(Argument& argument, As<bool>) { return unpack(argument, As<int64_t>()) != 0; }

DType unpack(Argument& argument, As<DType>) { return expect<DType>(argument, "a dtype"); }

std::string_view unpack(Argument& argument, As<std::string_view>) {
  return expect<std::string>(argument, "a string");
}

Arguments& items_of(Argument& argument) { return expect<Arguments>(argument, "a list"); }

}  // namespace wootz::ops
