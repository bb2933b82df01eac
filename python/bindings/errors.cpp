#include <exception>
#include <new>
#include <string_view>
#include <system_error>

#include "base/error.h"
#include "bindings.h"
#include "formats/file_error.h"

namespace wootz::python {
namespace {

const char* class_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Value: return "WootzValueError";
    case ErrorKind::Type: return "WootzTypeError";
    case ErrorKind::Index: return "WootzIndexError";
    case ErrorKind::Memory: return "WootzMemoryError";
    case ErrorKind::OS: return "WootzOSError";
    case ErrorKind::NotImplemented: return "WootzNotImplementedError";
    case ErrorKind::ZeroDivision: return "WootzZeroDivisionError";
    case ErrorKind::Runtime:
    case ErrorKind::Internal: break;
  }
  return "WootzRuntimeError";
}

/// A message may quote a damaged file or a path, which need not be UTF-8.
nb::object decode(std::string_view message) {
  return nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
}

void set_error(const nb::object& error) { PyErr_SetObject(error.type().ptr(), error.ptr()); }

void set_error(nb::handle errors, ErrorKind kind, std::string_view message) {
  set_error(errors.attr(class_name(kind))(decode(message)));
}

void translate(const std::exception_ptr& exception, void* payload) {
  const nb::handle errors(static_cast<PyObject*>(payload));
  try {
    std::rethrow_exception(exception);
  } catch (const FileError& error) {
    set_error(errors.attr("file_error")(error.code(), decode(error.what())));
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

}  // namespace

void translate_errors() {
  nb::register_exception_translator(translate,
                                    nb::module_::import_("wootz._errors").release().ptr());
}

}  // namespace wootz::python
