#include "numpy_arrays.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <utility>

#include "base/error.h"
#include "conversions.h"
#include "device/layout.h"
#include "owners.h"

namespace wootz::python {
namespace {

struct NativeType {
  DType dtype;
  char kind;
  int number;
};

constexpr NativeType kNativeTypes[] = {
    {DType::Float32, 'f', NPY_FLOAT32},     {DType::Int64, 'i', NPY_INT64},
    {DType::Bool, 'b', NPY_BOOL},           {DType::Int8, 'i', NPY_INT8},
    {DType::Int16, 'i', NPY_INT16},         {DType::Int32, 'i', NPY_INT32},
    {DType::UInt8, 'u', NPY_UINT8},         {DType::UInt16, 'u', NPY_UINT16},
    {DType::UInt32, 'u', NPY_UINT32},       {DType::UInt64, 'u', NPY_UINT64},
    {DType::Float16, 'f', NPY_FLOAT16},     {DType::Float64, 'f', NPY_FLOAT64},
    {DType::Complex64, 'c', NPY_COMPLEX64}, {DType::Complex128, 'c', NPY_COMPLEX128},
};

const NativeType* native_type(DType dtype) {
  for (const NativeType& type : kNativeTypes) {
    if (type.dtype == dtype) return &type;
  }
  return nullptr;
}

PyArrayObject* array_of(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object checked(void* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(result));
}

DType dtype_of(nb::handle array) {
  const PyArray_Descr* descr = PyArray_DESCR(array_of(array));
  if (PyTypeNum_ISUSERDEF(descr->type_num)) {
    // ml_dtypes has the same names.
    const auto dtype = parse_dtype(str_of(array.attr("dtype").attr("name")));
    if (dtype && size_in_bytes(*dtype) == PyArray_ITEMSIZE(array_of(array))) return *dtype;
  } else {
    for (const auto& [dtype, kind, number] : kNativeTypes) {
      if (kind == descr->kind && size_in_bytes(dtype) == PyArray_ITEMSIZE(array_of(array)))
        return dtype;
    }
  }
  fail(ErrorKind::Type, "NumPy's dtype {} is not supported", str_of(array.attr("dtype")));
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

std::optional<nb::object> as_usable_array(nb::handle object) {
  if (!PyArray_Check(object.ptr())) {
    if (!PyArray_IsScalar(object.ptr(), Generic)) return std::nullopt;
    return checked(PyArray_FromScalar(object.ptr(), nullptr));
  }
  PyArrayObject* array = array_of(object);
  const npy_intp element_size = PyArray_ITEMSIZE(array);
  bool usable = PyArray_ISALIGNED(array) && PyArray_ISNOTSWAPPED(array) && element_size > 0;
  for (int axis = 0; usable && axis < PyArray_NDIM(array); ++axis) {
    usable = PyArray_STRIDE(array, axis) % element_size == 0;
  }
  if (usable) return nb::borrow(object);
  nb::object native = numpy_dtype(dtype_of(object));
  return checked(
      PyArray_CastToType(array, reinterpret_cast<PyArray_Descr*>(native.release().ptr()), 0));
}

Buffer view_of_array(nb::handle object, std::shared_ptr<void> owner) {
  PyArrayObject* array = array_of(object);
  const DType dtype = dtype_of(object);
  const int rank = PyArray_NDIM(array);
  Sizes strides(PyArray_STRIDES(array), PyArray_STRIDES(array) + rank);
  for (int64_t& stride : strides) stride /= PyArray_ITEMSIZE(array);
  const bool is_padded = size_in_bits(dtype) < 8;
  Buffer view = Buffer::wrap(PyArray_DATA(array), is_padded ? DType::UInt8 : dtype,
                             Sizes(PyArray_DIMS(array), PyArray_DIMS(array) + rank),
                             std::move(strides), std::move(owner), !PyArray_ISWRITEABLE(array));
  return is_padded ? low_nibbles(view) : std::move(view);
}

bool numpy_has(DType dtype) { return native_type(dtype) != nullptr; }

nb::object numpy_dtype(DType dtype) {
  if (const NativeType* type = native_type(dtype))
    return checked(PyArray_DescrFromType(type->number));
  const nb::object library = nb::steal(PyImport_ImportModule("ml_dtypes"));
  const std::string name = to_string(dtype);
  if (!library.is_valid() || !nb::hasattr(library, name.c_str())) {
    PyErr_Clear();
    fail(ErrorKind::Type, "NumPy has no {}: install ml_dtypes 0.5 or later, or convert with astype",
         dtype);
  }
  return nb::module_::import_("numpy").attr("dtype")(library.attr(name.c_str()));
}

nb::object array_over(Buffer buffer) {
  nb::object dtype = numpy_dtype(buffer.dtype());
  const int rank = buffer.rank();
  if (size_in_bits(buffer.dtype()) < 8) {
    buffer = without_gil([&] {
      Buffer padded = Buffer::zeros(DType::UInt8, buffer.shape());
      low_nibbles(padded).inplace_copy_from(buffer);
      padded.synchronize();
      return padded;
    });
  }
  std::array<npy_intp, kMaxRank> strides;
  for (int d = 0; d < rank; ++d) {
    strides[d] =
        buffer.num_elements() == 0 ? 0 : buffer.strides()[d] * size_in_bytes(buffer.dtype());
  }
  nb::object array = checked(PyArray_NewFromDescr(
      &PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.release().ptr()), rank,
      buffer.shape().data(), strides.data(), buffer.data(), NPY_ARRAY_WRITEABLE, nullptr));
  PyArray_SetBaseObject(array_of(array), nb::cast(std::move(buffer)).release().ptr());
  return array;
}

}  // namespace wootz::python
