// Complex numbers, in terms of their parts. No primitive of the graph is complex.
#pragma once

#include <complex>
#include <string>

#include "tensor/tensor.h"

namespace wootz::ops {

/// The narrowest complex dtype that holds `dtype`.
constexpr DType complex_dtype(DType dtype) {
  return dtype == DType::Float64 || dtype == DType::Complex128 ? DType::Complex128
                                                               : DType::Complex64;
}
/// That of a complex number's parts. Any other dtype is its own.
constexpr DType part_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex128 ? DType::Float64 : DType::Float32;
}

/// A tensor as it lies in memory: a complex one gains a last axis of its two parts, and any other
/// stays as it is. This and `as_complex` undo each other without moving data.
Tensor as_real(Tensor x);
Tensor as_complex(Tensor pairs);
/// The inverse of `as_real` for a tensor of `dtype`.
inline Tensor from_real(Tensor stored, DType dtype) {
  return is_complex(dtype) ? as_complex(stored) : stored;
}
/// The same view of memory.
Buffer as_real(const Buffer& x);
/// The shape that `as_real` gives.
Shape real_shape(DType dtype, Shape shape);

/// Inputs and outputs of any dtype. The graph notes the complex ones.
Tensor add_input(GraphBuilder& graph, std::string name, DType dtype, Shape shape);
void add_output(std::string name, Tensor value);

Tensor complex_number(GraphBuilder& graph, std::complex<double> value);
/// The parts broadcast, and are promoted.
Tensor from_parts(Tensor real, Tensor imaginary);
Tensor polar(Tensor length, Tensor angle);
/// A tensor that is not complex is its own conjugate.
Tensor conjugate(Tensor x);
Tensor times_i(Tensor z);
/// Each part times a real `factor`.
Tensor scale_parts(Tensor x, Tensor factor);

/// What `apply` does with operands of one complex dtype. Branch cuts are C's.
Tensor apply_complex(ScalarOp op, Tensor z);
Tensor apply_complex(ScalarOp op, Tensor z, Tensor w);

}  // namespace wootz::ops
