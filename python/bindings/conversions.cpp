#include "conversions.h"

#include "drivers/registry.h"
#include "owners.h"

namespace wootz::python {

void reject_type(std::string_view what, std::string_view expected, nb::handle object) {
  PyErr_Clear();
  fail(ErrorKind::Type, "{} must be {}, got {}", what, expected, name_of_type(object));
}

std::vector<nb::object> to_items(nb::handle object, std::string_view what) {
  PyObject* raw = object.ptr();
  if (PyUnicode_Check(raw) || PyBytes_Check(raw) || nb::isinstance<Buffer>(object) ||
      !nb::steal(PyObject_GetIter(raw)).is_valid()) {
    reject_type(what, "a sequence", object);
  }
  std::vector<nb::object> items;
  for (const nb::handle item : object) items.push_back(nb::borrow(item));
  return items;
}

std::vector<Buffer> to_buffers(nb::handle object, std::string_view what) {
  std::vector<Buffer> buffers;
  const std::string each = format("each of {}", what);
  for (const nb::object& item : to_items(object, what)) buffers.push_back(to_buffer(item, each));
  return buffers;
}

int64_t to_integer(nb::handle object, std::string_view what) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow != 0) fail(ErrorKind::Value, "{} is too large: it overflows 64 bits", what);
  if (value == -1 && PyErr_Occurred() != nullptr) reject_type(what, "made of integers", object);
  return value;
}

Sizes to_sizes(nb::handle object, std::string_view what) {
  Sizes sizes;
  if (PyTuple_Check(object.ptr())) {
    sizes.reserve(nb::len(object));
    for (const nb::handle item : nb::borrow<nb::tuple>(object))
      sizes.push_back(to_integer(item, what));
  } else if (PySequence_Check(object.ptr()) == 0) {
    sizes.push_back(to_integer(object, what));
  } else {
    for (const nb::object& item : to_items(object, what)) sizes.push_back(to_integer(item, what));
  }
  return sizes;
}

std::string to_text(nb::handle object, std::string_view what) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) reject_type(what, "a string of valid Unicode", object);
  return {text, static_cast<size_t>(size)};
}

std::string to_path(nb::handle object) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(object.ptr(), static_cast<void*>(&encoded)) != 0) {
    return nb::steal<nb::bytes>(encoded).c_str();
  }
  if (PyErr_ExceptionMatches(PyExc_ValueError) == 0)
    reject_type("a path", "a string or a Path", object);
  PyErr_Clear();
  fail(ErrorKind::Value, "{} is not a valid path", nb::repr(object).c_str());
}

std::optional<bool> to_optional_flag(nb::handle object, std::string_view what) {
  if (object.is_none()) return std::nullopt;
  if (!PyLong_Check(object.ptr())) reject_type(what, "True or False", object);
  return PyObject_IsTrue(object.ptr()) == 1;
}

DType to_dtype(nb::handle object) {
  if (DType dtype{}; nb::try_cast(object, dtype, /*convert=*/false)) return dtype;
  std::string name = str_of(object);
  if (PyType_Check(object.ptr())) name = str_of(object.attr("__name__"));  // numpy.float32
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (const std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  fail(ErrorKind::Type, "dtype must be a wootz.DType, got {}", nb::repr(object).c_str());
}

Device to_device(nb::handle object) {
  if (object.is_none()) return Device::cpu();
  if (!PyUnicode_Check(object.ptr()))
    return to_instance<Device>(object, "device", "a Device or its name");
  const std::string name = to_text(object, "device");
  return without_gil([&] { return find_device(name); });
}

std::string str_of(nb::handle object) { return nb::str(object).c_str(); }

nb::tuple as_tuple(const Sizes& sizes) {
  nb::list items;
  for (const int64_t size : sizes) items.append(size);
  return nb::tuple(items);
}

nb::object as_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

}  // namespace wootz::python
