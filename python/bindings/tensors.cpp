#include "tensors.h"

#include <nanobind/ndarray.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <utility>

#include "base/error.h"

namespace wootz::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct ExchangedType {
  DType dtype;
  Code dlpack;
  char numpy_kind;
  int numpy_number;
};

constexpr ExchangedType kTypes[] = {
    {DType::Float32, Code::Float, 'f', NPY_FLOAT32},
    {DType::Int64, Code::Int, 'i', NPY_INT64},
    {DType::Bool, Code::Bool, 'b', NPY_BOOL},
    {DType::Int8, Code::Int, 'i', NPY_INT8},
    {DType::Int16, Code::Int, 'i', NPY_INT16},
    {DType::Int32, Code::Int, 'i', NPY_INT32},
    {DType::UInt8, Code::UInt, 'u', NPY_UINT8},
    {DType::UInt16, Code::UInt, 'u', NPY_UINT16},
    {DType::UInt32, Code::UInt, 'u', NPY_UINT32},
    {DType::UInt64, Code::UInt, 'u', NPY_UINT64},
    {DType::Float16, Code::Float, 'f', NPY_FLOAT16},
    {DType::Float64, Code::Float, 'f', NPY_FLOAT64},
    {DType::Complex64, Code::Complex, 'c', NPY_COMPLEX64},
    {DType::Complex128, Code::Complex, 'c', NPY_COMPLEX128},
    {DType::BFloat16, Code::Bfloat, 0, NPY_NOTYPE},
};

template <class Predicate>
const ExchangedType* find_type(Predicate matches) {
  for (const ExchangedType& type : kTypes) {
    if (matches(type)) return &type;
  }
  return nullptr;
}

BorrowedTensor borrow_numpy(nb::handle object) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  const npy_intp element_size = PyArray_ITEMSIZE(array);
  const ExchangedType* type = find_type([&](const ExchangedType& t) {
    return t.numpy_kind == PyArray_DESCR(array)->kind && size_in_bytes(t.dtype) == element_size;
  });
  if (type == nullptr) {
    fail(ErrorKind::Type, "NumPy's dtype {} is not supported",
         nb::str(object.attr("dtype")).c_str());
  }

  const int rank = PyArray_NDIM(array);
  Sizes strides(PyArray_STRIDES(array), PyArray_STRIDES(array) + rank);
  bool usable = PyArray_ISALIGNED(array) && PyArray_ISNOTSWAPPED(array);
  for (int64_t& stride : strides) {
    usable = usable && stride % element_size == 0;
    stride /= element_size;
  }
  if (!usable) {
    const nb::object copy =
        nb::steal(PyArray_CastToType(array, PyArray_DescrFromType(type->numpy_number), 0));
    if (!copy.is_valid()) throw nb::python_error();
    BorrowedTensor tensor = borrow_numpy(copy);
    tensor.writable = false;
    return tensor;
  }
  Sizes shape(PyArray_DIMS(array), PyArray_DIMS(array) + rank);
  return {Buffer::wrap(PyArray_DATA(array), type->dtype, std::move(shape), std::move(strides), {}),
          nb::borrow(object), TensorKind::NumPy, PyArray_ISWRITEABLE(array) != 0};
}

bool is_torch_tensor(nb::handle object) {
  // If torch has not been imported, nothing can be its tensor.
  const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  return torch.is_valid() && nb::isinstance(object, torch.attr("Tensor"));
}

BorrowedTensor borrow_torch(nb::handle object) {
  const nb::object plain = object.attr("detach")().attr("resolve_conj")().attr("resolve_neg")();
  nb::ndarray<nb::device::cpu> view;
  const bool is_dense_on_host = nb::try_cast(plain, view, false);
  const ExchangedType* type = find_type([&](const ExchangedType& t) {
    return is_dense_on_host && view.dtype().code == static_cast<uint8_t>(t.dlpack) &&
           view.dtype().bits == size_in_bits(t.dtype);
  });
  if (type == nullptr) {
    fail(ErrorKind::Type, "a tensor of {} with layout {} on {} is not supported",
         nb::str(object.attr("dtype")).c_str(), nb::str(object.attr("layout")).c_str(),
         nb::str(object.attr("device")).c_str());
  }
  return {Buffer::wrap(view.data(), type->dtype, {view.shape_ptr(), view.shape_ptr() + view.ndim()},
                       {view.stride_ptr(), view.stride_ptr() + view.ndim()}, {}),
          plain, TensorKind::Torch, true};
}

nb::capsule keep_alive(Buffer buffer) {
  return nb::capsule(new Buffer(std::move(buffer)),
                     [](void* kept) noexcept { delete static_cast<Buffer*>(kept); });
}

nb::object to_numpy(Buffer buffer, int numpy_number) {
  const int rank = static_cast<int>(buffer.shape().size());
  if (rank > NPY_MAXDIMS) fail(ErrorKind::Value, "NumPy has no arrays of rank {}", rank);
  std::array<npy_intp, NPY_MAXDIMS> strides;
  for (int d = 0; d < rank; ++d) strides[d] = buffer.strides()[d] * size_in_bytes(buffer.dtype());
  nb::object array =
      nb::steal(PyArray_New(&PyArray_Type, rank, buffer.shape().data(), numpy_number,
                            strides.data(), buffer.data(), 0, NPY_ARRAY_WRITEABLE, nullptr));
  if (!array.is_valid()) throw nb::python_error();
  PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                        keep_alive(std::move(buffer)).release().ptr());
  return array;
}

nb::object to_torch(const Buffer& buffer, Code code) {
  const std::vector<size_t> shape(buffer.shape().begin(), buffer.shape().end());
  const nb::dlpack::dtype dtype{static_cast<uint8_t>(code),
                                static_cast<uint8_t>(size_in_bits(buffer.dtype())), 1};
  return nb::ndarray<nb::pytorch>(buffer.data(), shape.size(), shape.data(), keep_alive(buffer),
                                  buffer.strides().data(), dtype)
      .cast();
}

}  // namespace

std::optional<BorrowedTensor> borrow_tensor(nb::handle object) {
  if (PyArray_Check(object.ptr())) return borrow_numpy(object);
  if (is_torch_tensor(object)) return borrow_torch(object);
  if (!PyArray_IsScalar(object.ptr(), Generic)) return std::nullopt;
  const nb::object array = nb::steal(PyArray_FromScalar(object.ptr(), nullptr));
  if (!array.is_valid()) throw nb::python_error();
  BorrowedTensor tensor = borrow_numpy(array);
  tensor.writable = false;
  return tensor;
}

nb::object tensor_to_python(Buffer buffer, TensorKind kind) {
  const ExchangedType* type =
      find_type([&](const ExchangedType& t) { return t.dtype == buffer.dtype(); });
  if (type != nullptr && kind == TensorKind::Torch) return to_torch(buffer, type->dlpack);
  if (type == nullptr || type->numpy_number == NPY_NOTYPE) {
    fail(ErrorKind::NotImplemented, "a result of {} cannot be returned to Python", buffer.dtype());
  }
  return to_numpy(std::move(buffer), type->numpy_number);
}

void bind_tensors(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::enum_<DType> dtypes(module, "DType", "The type of a tensor's elements.");
  for (int i = 0; i < kDTypeCount; ++i) {
    dtypes.value(to_string(static_cast<DType>(i)).c_str(), static_cast<DType>(i));
  }
}

}  // namespace wootz::python
