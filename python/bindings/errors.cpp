#include <exception>
#include <new>
#include <string_view>
#include <system_error>

#include "base/error.h"
#include "bindings.h"
#include "conversions.h"
#include "os/file_error.h"

namespace wootz::python {
namespace {

/// What makes the error, in wootz._errors.
const char* maker_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Value: return "WootzValueError";
    case ErrorKind::Type: return "WootzTypeError";
    case ErrorKind::Index: return "WootzIndexError";
    case ErrorKind::Memory: return "WootzMemoryError";
    case ErrorKind::OS: return "WootzOSError";
    case ErrorKind::NotImplemented: return "WootzNotImplementedError";
    case ErrorKind::ZeroDivision: return "WootzZeroDivisionError";
    case ErrorKind::LinAlg: return "linalg_error";
    case ErrorKind::Runtime:
    case ErrorKind::Internal: break;
  }
  return "WootzRuntimeError";
}

void set_error(const nb::object& error) { PyErr_SetObject(error.type().ptr(), error.ptr()); }

void set_error(nb::handle errors, ErrorKind kind, std::string_view message) {
  set_error(errors.attr(maker_of(kind))(as_text(message)));
}

void translate(const std::exception_ptr& exception, void* payload) {
  const nb::handle errors(static_cast<PyObject*>(payload));
  try {
    std::rethrow_exception(exception);
  } catch (const FileError& error) {
    set_error(errors.attr("file_error")(error.code(), as_text(error.what())));
  } catch (const Error& error) {
    set_error(errors, error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    set_error(errors, ErrorKind::Memory, "out of memory");
  } catch (const std::system_error& error) {
    set_error(errors, ErrorKind::OS, error.what());
  } catch (const std::exception& error) {
    set_error(errors, ErrorKind::Internal, format("internal error in Wootz: {}", error.what()));
  }
}

nb::module_ errors_module() { return nb::module_::import_("wootz._errors"); }

[[noreturn]] void raise(const char* class_name, const std::string& message) {
  set_error(errors_module().attr(class_name)(as_text(message)));
  throw nb::python_error();
}

}  // namespace

void raise_buffer_error(const std::string& message) { raise("WootzBufferError", message); }
void raise_attribute_error(const std::string& message) { raise("WootzAttributeError", message); }

void set_python_error(const std::exception_ptr& exception) noexcept {
  try {
    try {
      std::rethrow_exception(exception);
    } catch (const nb::python_error&) {
      throw;
    } catch (const std::exception&) {
      translate(exception, errors_module().ptr());
    }
  } catch (nb::python_error& error) {
    error.restore();
  }
}

void translate_errors() {
  nb::register_exception_translator(translate, errors_module().release().ptr());
}

}  // namespace wootz::python
