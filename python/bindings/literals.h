// None, bools, numbers and strings between Python and C++.
#pragma once

#include <optional>

#include "bindings.h"
#include "program/signature.h"

namespace wootz::python {

/// Nothing if the object is of another type, or is an integer wider than 64 bits. NumPy's scalars
/// count as the Python values that they stand for.
std::optional<Literal> literal_from_python(nb::handle object);
nb::object literal_to_python(const Literal& value);

/// For messages: the value if the object is a literal, or else the name of its type.
std::string describe(nb::handle object);

}  // namespace wootz::python
