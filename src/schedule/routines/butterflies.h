// Discrete Fourier transforms of a few points in registers.
#pragma once

#include <vector>

#include "kernel/kernel_builder.h"

namespace wootz::routines {

struct ComplexReg {
  Reg real;
  Reg imaginary;
};

inline ComplexReg operator+(ComplexReg a, ComplexReg b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}
inline ComplexReg operator-(ComplexReg a, ComplexReg b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}
ComplexReg operator*(ComplexReg a, ComplexReg b);
ComplexReg conjugate(ComplexReg z);
/// `z` times i or -i, as `sign` is 1 or -1.
ComplexReg quarter_turn(ComplexReg z, int sign);
/// `sum + z * factor`
inline ComplexReg add_scaled(ComplexReg sum, ComplexReg z, Reg factor) {
  return {fma(z.real, factor, sum.real), fma(z.imaginary, factor, sum.imaginary)};
}

/// The points are an odd number or a power of two. `sign` is that of the exponent.
std::vector<ComplexReg> butterfly(const std::vector<ComplexReg>& points, int sign);

}  // namespace wootz::routines
