#include "literals.h"

#include <nanobind/stl/string.h>

#include "base/overloaded.h"
#include "model/options.h"

namespace wootz::python {

std::optional<Literal> literal_from_python(nb::handle object) {
  if (object.is_none()) return Literal();
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyFloat_Check(object.ptr())) return PyFloat_AsDouble(object.ptr());
  if (int64_t number = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, number)) return number;
  if (std::string text; nb::try_cast(object, text)) return text;
  if (nb::isinstance(object, nb::module_::import_("numpy").attr("generic"))) {
    const nb::object item = object.attr("item")();
    // A long double has no Python counterpart, and is its own item.
    if (!item.type().is(object.type())) return literal_from_python(item);
  }
  return std::nullopt;
}

nb::object literal_to_python(const Literal& value) {
  return std::visit(Overloaded{[](std::monostate) -> nb::object { return nb::none(); },
                               [](const auto& plain) -> nb::object { return nb::cast(plain); }},
                    value);
}

std::string describe(nb::handle object) {
  const std::optional<Literal> value = literal_from_python(object);
  return value ? wootz::describe(*value) : name_of_type(object);
}

}  // namespace wootz::python
