// The parts of the extension module `wootz._core`, and what they share.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace nb = nanobind;

namespace wootz::python {

/// Makes each C++ exception a Python one that is both a `wootz.Error` and the fitting built-in.
void translate_errors();
void bind_tensors(nb::module_& module);
void bind_reports(nb::module_& module);
void bind_model(nb::module_& module);
void bind_traced_graph(nb::module_& module);

/// For messages: the name of the object's type, such as "list".
inline std::string name_of_type(nb::handle object) { return nb::inst_name(object).c_str(); }

}  // namespace wootz::python
