// The parts of the extension module `wootz._core`, and what they share.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <string>

namespace nb = nanobind;

namespace wootz::python {

/// Makes each C++ exception a Python one that is both a `wootz.Error` and the fitting built-in.
void translate_errors();
/// Does the same where nanobind is not the caller.
void set_python_error(const std::exception_ptr& exception) noexcept;
// The built-ins that only Python's own protocols call for.
[[noreturn]] void raise_buffer_error(const std::string& message);
[[noreturn]] void raise_attribute_error(const std::string& message);

void bind_devices(nb::module_& module);
void bind_buffer(nb::module_& module);
void bind_shared_memory(nb::module_& module);
void bind_files(nb::module_& module);
void bind_shaders(nb::module_& module);
void bind_profiler(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_reports(nb::module_& module);
void bind_model(nb::module_& module);
void bind_onnx(nb::module_& module);
void bind_registry(nb::module_& module);
void bind_text(nb::module_& module);
void bind_traced_graph(nb::module_& module);
void bind_torch_storages(nb::module_& module);
void bind_referents(nb::module_& module);
void bind_user_operators(nb::module_& module);

/// For messages: the name of the object's type, such as "list".
inline std::string name_of_type(nb::handle object) { return nb::inst_name(object).c_str(); }

}  // namespace wootz::python
